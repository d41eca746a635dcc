"""Hand batches and groups to a function, isolated from the engine if it is the user's.

mrmpi's own functions do not modify what they get or return, so they are spared the copies.
"""

from collections.abc import Callable, Iterator
from typing import Any

from mrmpi.engine.fingerprint.ownership import is_user_code
from mrmpi.engine.grouping import deserialize_groups
from mrmpi.engine.memory import Limits
from mrmpi.kernels.columns import Column, deserialize_column
from mrmpi.kernels.groups import Groups
from mrmpi.kernels.isolation import copy_batch, copy_objects, freeze_batch
from mrmpi.operations.calling import as_batches, each_batch

CALLS_USER_CODE = True


def map_batches(
    function: Callable[[Column], Any], batches: Iterator[Column], *, is_user: bool, is_private: bool
) -> Iterator[Column]:
    """`is_private` says that nothing else refers to the numeric columns of `batches`."""
    prepare: Callable[[Column], Column] = deserialize_column
    if is_user:
        prepare = copy_objects if is_private else copy_batch
    results = each_batch(lambda batch: function(prepare(batch)), batches)
    return map(freeze_batch, results) if is_user else results


def map_batch_iterator(
    function: Callable[[Iterator[Column]], Any], batches: Iterator[Column]
) -> Iterator[Column]:
    if not is_user_code(function):
        return as_batches(function(map(deserialize_column, batches)))
    return map(freeze_batch, as_batches(function(map(copy_batch, batches))))


def map_groups(
    function: Callable[[Groups], Any],
    all_groups: Iterator[Groups],
    limits: Limits,
    inspect: Callable[[Groups], Groups] = lambda groups: groups,
) -> Iterator[Column]:
    """`inspect` sees each `Groups` just before `function` does."""
    is_user = is_user_code(function)
    prepared = deserialize_groups(all_groups, limits.wave_bytes, limits, copy=is_user)
    results = each_batch(function, map(inspect, prepared))
    return map(freeze_batch, results) if is_user else results
