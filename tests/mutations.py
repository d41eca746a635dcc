"""Seeded random pipelines whose functions modify their records, compared with plain Python.

The oracle gives each function a deep copy of each record. `python mutations.py FIRST LAST` runs
some seeds under MPI.
"""

import random
import sys
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import mrmpi


@dataclass(slots=True)
class Cell:
    number: int


class Named(NamedTuple):
    numbers: list


def make_local_cell(number):
    class LocalCell:  # It cannot be pickled.
        pass

    cell = LocalCell()
    cell.number = number
    return cell


# Each kind of value holds one number.
BOX_FACTORIES = {
    "list": lambda number: [number],
    "dict": lambda number: {"a": {"b": [number]}},
    "array": lambda number: np.full(3, number),
    "large array": lambda number: np.full(600, number),
    "tuple": lambda number: ("tag", [number], np.zeros(1)),
    "named tuple": lambda number: Named([number]),
    "instance": Cell,
    "mixed": lambda number: [Cell, lambda n: [n], lambda n: ("tag", [n])][number % 3](number),
}


def find_storage(box):
    if isinstance(box, dict):
        return box["a"]["b"]
    if isinstance(box, tuple):
        return box.numbers if isinstance(box, Named) else box[1]
    return box


def get_number(box):
    return box.number if hasattr(box, "number") else int(find_storage(box)[0])


def add_in_place(box, amount):
    if hasattr(box, "number"):
        box.number += amount
    else:
        find_storage(box)[0] += amount
    return box


def list_pairs(batch):
    def list_column(column):
        if isinstance(column, tuple):
            return list(zip(*map(list_column, column), strict=True))
        return list(column) if getattr(column, "ndim", 1) > 1 else column.tolist()

    return list_column(batch)


def group_values(records):
    groups = defaultdict(list)
    for key, value in records:
        groups[key].append(value)
    return groups


def run_flat_map(function, records):
    return [deepcopy(result) for record in records for result in function(deepcopy(record))]


def modify_in_map(_, data, expected):
    def modify(record):
        return record[0], add_in_place(record[1], 1)

    return data.map(modify), run_flat_map(lambda record: [modify(record)], expected)


def modify_in_filter(_, data, expected):
    def keep(record):
        return get_number(add_in_place(record[1], 2)) % 5

    return data.filter(keep), run_flat_map(lambda r: [r] if keep(r) else [], expected)


def yield_one_object_twice(_, data, expected):
    def repeat(record):
        return [record, ((record[0] + 1) % 7, record[1])]

    return data.flat_map(repeat), run_flat_map(repeat, expected)


def modify_after_yield(_, data, expected):
    def repeat(record):
        for _ in range(2):
            yield record
            add_in_place(record[1], 10)

    return data.flat_map(repeat), run_flat_map(repeat, expected)


def return_captured_object(make_box, data, expected):
    table = [make_box(number) for number in range(3)]

    def look_up(record):
        return record[0], table[get_number(record[1]) % 3]

    return data.map(look_up), run_flat_map(lambda record: [look_up(record)], expected)


def modify_in_partition(_, data, expected):
    def modify(records):
        for key, box in list(records):
            yield key, add_in_place(box, 3)

    return data.map_partitions(modify), run_flat_map(lambda r: modify([r]), expected)


def modify_in_batch(_, data, expected):
    def modify(batch):
        pairs = [(key, add_in_place(box, 4)) for key, box in list_pairs(batch)]
        if isinstance(batch, tuple):
            batch[0][...] = -1
        yield pairs
        for _, box in pairs:
            add_in_place(box, 1000)

    expected = run_flat_map(lambda r: [(r[0], add_in_place(r[1], 4))], expected)
    return data.map_batches(modify), expected


def fold_in_place(_, data, expected):
    def fold(total, box):
        add_in_place(total, get_number(box))
        add_in_place(box, 1000)
        return total

    return data.reduce_by_key(fold), sum_groups(expected)


def sum_groups(records):
    return [
        (key, add_in_place(deepcopy(boxes[0]), sum(map(get_number, boxes[1:]))))
        for key, boxes in group_values(records).items()
    ]


def sum_in_place(key, boxes):
    total, *others = boxes
    for box in others:
        add_in_place(total, get_number(box))
        add_in_place(box, 1000)
    yield key, total


def reduce_in_place(_, data, expected):
    return data.reduce_groups(sum_in_place, sum_in_place), sum_groups(expected)


def reduce_batches_in_place(_, data, expected):
    def reduce(groups):
        return [next(sum_in_place(key, list_pairs(boxes))) for key, boxes in groups]

    return data.reduce_batches(reduce), sum_groups(expected)


def fan_out_to_keys(_, data, expected):
    fanned = data.fan_out(lambda record: [record[0], record[0] + 1])
    expected = run_flat_map(lambda r: [(r[0], r[1]), (r[0] + 1, r[1])], expected)
    return fanned.map(lambda pair: (pair[0], pair[1][1])), expected


def join_and_modify(make_box, data, expected):
    def merge(record):
        key, (left, right) = record
        return key, add_in_place(right, get_number(add_in_place(left, 1)))

    firsts = data.map(lambda record: (record[0], 0)).reduce_by_key("sum")
    right = firsts.map(lambda record: (record[0], make_box(record[0])))
    expected = run_flat_map(lambda r: [merge((r[0], (r[1], make_box(r[0]))))], expected)
    return data.join(right).map(merge), expected


def cache_and_modify_elsewhere(make_box, data, expected):
    cached = data.cache()
    for _, box in cached.collect() + cached.take(3):
        add_in_place(box, 1000)
    modify_in_map(make_box, cached, [])[0].count()
    modify_in_batch(make_box, cached, [])[0].count()
    return cached, expected


def unite_with_itself(_, data, expected):
    cached = data.cache()
    return cached.union(cached), expected * 2


def sort_by_key(_, data, expected):
    return data.sort(key=lambda record: record[0]), expected


MAP_STEPS = [modify_in_map, modify_in_filter, yield_one_object_twice, modify_after_yield]
MAP_STEPS += [return_captured_object, modify_in_partition, modify_in_batch]
STEPS = [*MAP_STEPS, fold_in_place, reduce_in_place, reduce_batches_in_place, fan_out_to_keys]
STEPS += [join_and_modify, cache_and_modify_elsewhere, unite_with_itself, sort_by_key]


def check_seed(mr, seed):
    rng = random.Random(seed)
    make_box = rng.choice(list(BOX_FACTORIES.values()))
    shared_box = make_box(5)
    items = [(n % 7, make_box(n) if n % 4 else shared_box) for n in range(rng.choice([1, 9, 40]))]
    expected = [deepcopy(item) for item in items]
    data = mr.from_items(items, splits=rng.randint(1, 4))
    add_in_place(shared_box, 1000)
    steps = rng.choices(STEPS, k=rng.randint(2, 5))
    for step in steps:
        data, expected = step(make_box, data, expected)
    for _ in range(2):  # The first action must have changed nothing.
        actual = data.collect()
        assert list_numbers(actual) == list_numbers(expected), (seed, [s.__name__ for s in steps])
        for _, box in actual:
            add_in_place(box, 1)
        assert list_numbers(actual) == [(key, n + 1) for key, n in list_numbers(expected)]


def list_numbers(records):
    return sorted((key, get_number(box)) for key, box in records)


def choose_settings(seed):
    return {"buffer_bytes": (48 << 10, 4 << 20)[seed % 2], "compress": seed % 5 == 0}


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        with mrmpi.Context(**choose_settings(seed)) as mr:
            check_seed(mr, seed)
