"""Seeded random pipelines, each run by mrmpi and by plain Python.

`python pipelines.py FIRST LAST` runs some seeds under MPI.
"""

import random
import sys
from collections import Counter, defaultdict
from functools import reduce

import mrmpi

KEYS = {
    "small": lambda n: n % 7,
    "wide": lambda n: (n * 2654435761 % 509 - 250) << 54,
    "real": lambda n: n % 301 / 4 - 9,
    "word": lambda n: "é" * (n % 3) + str(n % 211),
    "long": lambda n: "a shared beginning " * (n % 4) + "\0" * (n % 3) + "x" * (n % 17),
    "bytes": lambda n: bytes([n % 5, 10, 255][: n % 4]),
    "pair": lambda n: (f"k{n % 5}", n % 11),
    "hot": lambda n: "hot" if n % 10 else str(n),
    "mixed": lambda n: (None, n % 9, f"{n % 9}", (n % 2, None), n % 4 / 2)[n // 40 % 5],
}
FOLDS = {"sum": sum, "min": min, "max": max, "count": len}


def order(key):
    """The documented order of keys."""
    if isinstance(key, tuple):
        return 4, tuple(map(order, key))
    if isinstance(key, str):
        return 2, key.encode()
    return (0, 0) if key is None else (3 if isinstance(key, bytes) else 1, key)


def grouped(records):
    groups = defaultdict(list)
    for key, value in records:
        groups[key].append(value)
    return groups


def rekey(rng, data, model):
    key = rng.choice(list(KEYS.values()))

    def function(record):
        return key(record[1]), record[1]

    return data.map(function), list(map(function, model))


def spread(rng, data, model):
    def function(record):
        return [(record[0], record[1] + n) for n in range(record[1] % 3)]

    return data.flat_map(function), [r for record in model for r in function(record)]


def sift(rng, data, model):
    return data.filter(lambda r: r[1] % 5), [r for r in model if r[1] % 5]


def by_batch(rng, data, model):
    def double(batch):
        pairs = zip(*map(listed, batch), strict=True) if isinstance(batch, tuple) else batch
        return [(key, 2 * value) for key, value in pairs]

    def listed(column):
        return zip(*map(listed, column), strict=True) if type(column) is tuple else column.tolist()

    return data.map_batches(double), [(key, 2 * value) for key, value in model]


def named(rng, data, model):
    name = rng.choice(list(FOLDS))
    totals = [(key, FOLDS[name](values)) for key, values in grouped(model).items()]
    return data.reduce_by_key(name, partitions=rng.choice([None, 1, 11])), totals


def folded(rng, data, model):
    totals = [(key, reduce(int.__xor__, values)) for key, values in grouped(model).items()]
    return data.reduce_by_key(lambda a, b: a ^ b), totals


def combined(rng, data, model):
    def largest(key, values):
        return [(key, value) for value in sorted(values)[-2:]]

    kept = [r for key, values in grouped(model).items() for r in largest(key, values)]
    return data.reduce_groups(
        largest, rng.choice([None, largest]), partitions=rng.randint(1, 9)
    ), kept


def secondary(rng, data, model):
    def weighed(key, values):
        yield key, sum(place * value for place, value in enumerate(values))

    sort_values = rng.choice([True, lambda value: -value])
    reverse = sort_values is not True
    want = [next(weighed(k, sorted(v, reverse=reverse))) for k, v in grouped(model).items()]
    return data.reduce_groups(weighed, sort_values=sort_values), want


def lazy_reducer(rng, data, model):
    want = [(key, min(values)) for key, values in grouped(model).items()]
    return data.reduce_groups(lambda key, values: [(key, next(values))], sort_values=True), want


def ordered(rng, data, model):
    reverse, key = rng.random() < 0.5, rng.choice([None, lambda record: record[0]])
    data = data.sort(key, reverse=reverse, partitions=rng.choice([None, 1, 6]))
    places = [order(key(record) if key else record) for record in data.collect()]
    assert places == sorted(places, reverse=reverse)
    return data, model


def joined(rng, data, model):
    how = rng.choice(["inner", "left", "right", "outer"])
    data = data.cache()
    left, right = (grouped(r for r in model if r[1] % n == 0) for n in (2, 13))
    keys = {"inner": left.keys() & right, "left": left, "right": right, "outer": left | right}[how]

    def merge(record):
        return record[0], sum(-1 if value is None else value for value in record[1])

    if sum(len(left.get(k, ())) * len(right.get(k, ())) for k in keys) > 5000:
        return data, model
    want = [
        merge((k, (a, b))) for k in keys for a in left.get(k, [None]) for b in right.get(k, [None])
    ]
    sides = data.filter(lambda r: r[1] % 2 == 0), data.filter(lambda r: r[1] % 13 == 0)
    return sides[0].join(sides[1], how).map(merge), want


def as_objects(rng, data, model):
    def unwrapped(key, values):
        return [(key, value["n"] if isinstance(value, dict) else value) for value in values]

    wrapped = data.map(lambda r: (r[0], {"n": r[1]} if r[1] // 20 % 3 else r[1]))
    return wrapped.reduce_groups(unwrapped, sort_values=rng.choice([False, str])), model


def doubled(rng, data, model):
    return data.union(data), model * 2


def shuffled(rng, data, model):
    return data.shuffle(partitions=rng.randint(1, 5)), model


STEPS = [rekey, rekey, spread, sift, by_batch, named, folded, combined, secondary]
STEPS += [lazy_reducer, ordered, joined, doubled, shuffled, as_objects]


def check(mr, seed):
    rng = random.Random(seed)
    count = rng.choice([0, 1, 50, 600, 600]) // (4 if seed % 3 == 0 else 1)  # tiny waves are slow
    data = mr.range(count, splits=min(count, rng.randint(1, 9))).map(lambda n: (n, n))
    model = [(n, n) for n in range(count)]
    steps = [rekey, *rng.choices(STEPS, k=rng.randint(1, 4))]
    for step in steps:
        data, model = step(rng, data, model)
    assert Counter(data.collect()) == Counter(model), (seed, [step.__name__ for step in steps])


def settings(seed):
    """Waves of 128 bytes to 20 KiB, so that the merge takes from two runs at a time to all."""
    return {"buffer_bytes": (6 << 10, 48 << 10, 1 << 20)[seed % 3], "compress": seed % 5 == 0}


if __name__ == "__main__":
    spilled = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        with mrmpi.Context(**settings(seed)) as mr:
            check(mr, seed)
            spilled += mr.stats.spilled_bytes
    assert spilled
