"""A digest depends on all of a value's data, and on nothing that differs between processes."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrmpi.engine.fingerprint.hashing import compute_digest

SCALARS = st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
JSON_VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner)
)


def reverse_dicts(value):
    if isinstance(value, dict):
        return {key: reverse_dicts(item) for key, item in reversed(value.items())}
    return list(map(reverse_dicts, value)) if isinstance(value, list) else value


@given(first=JSON_VALUES, second=JSON_VALUES, padding=st.sampled_from([0, 300]))
def test_digests_are_equal_exactly_when_the_data_is(first, second, padding):
    def digest_in_table(value, step):
        return compute_digest(dict([("value", value), *enumerate(range(padding))][::step]))

    assert digest_in_table(first, 1) == digest_in_table(reverse_dicts(first), -1)
    are_equal = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert (digest_in_table(first, 1) == digest_in_table(second, 1)) == are_equal


@pytest.mark.parametrize(
    ("first", "second"),
    [([1, 2], [2, 1]), ([[1], []], [[], [1]]), ({1: 2}, {2: 1}), (0, None), (0, 0.0), ([], ())],
)
def test_similar_items_of_a_large_container_have_other_digests(first, second):
    assert compute_digest([first] * 300) != compute_digest([second] * 300)


def test_digests_do_not_depend_on_the_hash_seed(python):
    code = (
        "from mrmpi.engine.fingerprint.hashing import compute_digest as d\n"
        "sets = [{(str(i), 2**70 * (i % 2)) for i in range(n)} for n in (9, 40_000)]\n"
        "print(d([sets, [dict.fromkeys(s) for s in sets], lambda x: x in {'a', 'b', 'c'}]))"
    )
    outputs = {python("-c", code, env={"PYTHONHASHSEED": seed}).out for seed in "12"}
    assert len(outputs) == 1
    assert int(outputs.pop()) < 2**64
    assert sys.getrecursionlimit() < 100_000
