"""Join orders (customer, amount) with customers (id, country), and total each country's sales.

mrmpi run -n 4 join.py orders.csv customers.csv sales
"""

import sys

import mrmpi

orders_path, customers_path, output = sys.argv[1:]

with mrmpi.Context() as mr:
    orders = mr.read_csv(orders_path, ["customer", "amount"], types={"amount": float})
    customers = mr.read_csv(customers_path, ["id", "country"])
    # A left join keeps the orders of unknown customers, whose country is None.
    sales = orders.join(customers, "left").map(lambda record: record[1][::-1])
    sales.reduce_by_key("sum").write_parquet(output, ["country", "sales"])
