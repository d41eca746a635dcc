"""The peers of the jobs on records. `python record_peers.py NAME IN OUT` runs one."""

import os
import sys
from statistics import median_low
from typing import Any

CORES = len(os.sched_getaffinity(0))


def write_pairs(path: str, count: str, keys: str) -> None:
    """Random pairs of int64, as plain Parquet, so that little of the time goes to decoding."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    columns = {"key": random.integers(int(keys), size=int(count)) * 7919}
    columns["value"] = random.integers(1000, size=int(count))
    pq.write_table(pa.table(columns), path, compression="none", use_dictionary=False)


def named_rows(count: int) -> Any:
    import numpy as np
    import pyarrow as pa

    random = np.random.default_rng(0)
    names = pa.array([f"station {n * 7919}" for n in range(3000)])
    columns = {"name": names.take(random.integers(3000, size=count))}
    columns |= {"day": random.integers(365, size=count), "value": random.random(count).round(4)}
    return pa.table(columns)


def write_tuple_keys(path: str) -> None:
    import pyarrow.parquet as pq

    pq.write_table(named_rows(30_000_000), path)


def write_csv(path: str) -> None:
    from pyarrow import csv

    csv.write_csv(named_rows(30_000_000), path, csv.WriteOptions(quoting_style="none"))


def write_array_values(path: str) -> None:
    import numpy as np

    np.save(path, np.random.default_rng(0).random((4_000_000, 64)))
    os.symlink(path + ".npy", path)


def write_join(path: str) -> None:
    write_pairs(path, "20000000", "5000000")
    write_pairs(path + ".2", "5000000", "5000000")


def duckdb_lines(source: str, more: str = "") -> str:
    options = "header=false, auto_detect=false, delim='\t', quote='', escape=''" + more
    return f"read_csv('{source}/part-*', columns={{'line': 'varchar'}}, {options})"


def duckdb_write(query: str, target: str, memory: str = "", form: str = "") -> None:
    import duckdb

    limits = {"memory_limit": memory, "temp_directory": f"{target}.tmp"} if memory else {}
    database = duckdb.connect(
        config={"threads": CORES, "preserve_insertion_order": False, **limits}
    )
    database.sql("set enable_progress_bar = false")
    form = form or "format csv, header false, delimiter '\t', quote ''"
    database.sql(f"copy ({query}) to '{target}' ({form})")


def duckdb_wordcount(source: str, target: str) -> None:
    words = f"select unnest(string_split(line, ' ')) as word from {duckdb_lines(source)}"
    duckdb_write(f"select word, count(*) from ({words}) group by word", target)


def duckdb_sort(source: str, target: str, memory: str = "") -> None:
    duckdb_write(f"from {duckdb_lines(source)} order by line", target, memory)


def duckdb_sums(source: str, target: str) -> None:
    query = f"select key, sum(value)::bigint from read_parquet('{source}') group by key"
    duckdb_write(query, target, form="format parquet")


def duckdb_index(source: str, target: str) -> None:
    lines = duckdb_lines(source, ", filename=true")
    words = f"select distinct unnest(string_split(line, ' ')) as word, filename from {lines}"
    files = "array_to_string(list_sort(list(filename)), ' ')"
    duckdb_write(f"select word, {files} from ({words}) group by word", target)


def duckdb_tuple_keys(source: str, target: str) -> None:
    query = f"select name, day, sum(value) from read_parquet('{source}') group by all"
    duckdb_write(query, target, form="format parquet")


def duckdb_csv(source: str, target: str) -> None:
    query = f"select name, sum(value) from read_csv('{source}') group by name"
    duckdb_write(query, target, form="format parquet")


def duckdb_join(source: str, target: str) -> None:
    query = f"from read_parquet('{source}') a join read_parquet('{source}.2') b using (key)"
    duckdb_write(query, target, form="format parquet")


def polars_lines(source: str) -> Any:
    import polars as pl

    return pl.scan_csv(
        f"{source}/part-*", has_header=False, quote_char=None, schema={"line": pl.String}
    )


def polars_wordcount(source: str, target: str) -> None:
    import polars as pl

    words = polars_lines(source).select(pl.col("line").str.split(" ")).explode("line")
    words.group_by("line").len().sink_csv(target, include_header=False, separator="\t")


def polars_sort(source: str, target: str) -> None:
    polars_lines(source).sort("line").sink_csv(target, include_header=False, quote_style="never")


def polars_sums(source: str, target: str) -> None:
    import polars as pl

    pl.scan_parquet(source).group_by("key").sum().sink_parquet(target, compression="snappy")


def polars_tuple_keys(source: str, target: str) -> None:
    import polars as pl

    pl.scan_parquet(source).group_by("name", "day").sum().sink_parquet(target, compression="snappy")


def polars_csv(source: str, target: str) -> None:
    import polars as pl

    pl.scan_csv(source).group_by("name").agg(pl.sum("value")).sink_parquet(target)


def polars_join(source: str, target: str) -> None:
    import polars as pl

    pairs = pl.scan_parquet(source).join(pl.scan_parquet(source + ".2"), "key")
    pairs.sink_parquet(target, compression="snappy")


def scipy_array_values(source: str, target: str) -> None:
    import numpy as np
    from scipy.sparse import csc_array

    x = np.load(source, "r")
    members = np.ones(len(x)), (x[:, 0] * 1000).astype(int), np.arange(len(x) + 1)
    np.save(target, csc_array(members) @ x)


def mpi4py_rounds() -> None:
    """With no tasks, history or checkpoints. That is the floor, and no framework."""
    import numpy as np
    from mpi4py import MPI

    state, world = np.zeros(8), MPI.COMM_WORLD
    for _ in range(1000):
        keys = np.arange(world.rank, 8, world.size)
        shares = [keys[keys % world.size == rank] for rank in range(world.size)]
        state[np.concatenate(world.alltoall(shares))] += 1


def spark_lines(source: str) -> Any:
    from pyspark import SparkConf, SparkContext

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {"driver.memory": "4g", "python.worker.memory": "4g", "ui.enabled": "false"}
    settings |= {"ui.showConsoleProgress": "false", "log.level": "ERROR"}
    conf = SparkConf().setAll([(f"spark.{name}", value) for name, value in settings.items()])
    return SparkContext(f"local[{CORES}]", conf=conf).textFile(source)


def pyspark_wordcount(source: str, target: str) -> None:
    pairs = spark_lines(source).flatMap(lambda line: [(word, 1) for word in line.split()])
    counts = pairs.reduceByKey(lambda a, b: a + b)
    counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(target)


def pyspark_median(source: str, target: str) -> None:
    groups = spark_lines(source).map(lambda line: (line[:4], line)).groupByKey()
    groups.map(lambda group: f"{group[0]}\t{median_low(group[1])}").saveAsTextFile(target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
