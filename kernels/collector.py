"""Collect the records that a user's function yields into frozen batches of bounded size.

Each record must be checked, measured and frozen before the function runs again. A general loop
would double the cost of a word count, so a loop is generated for the schema of the records. For
`(str, int)` it is:

    for value in records:
        if type(value) is not tuple or len(value) != 2: return [value]
        value_0, value_1, = value
        if type(value_0) is not str: return [value]
        if type(value_1) is not int: return [value]
        size += len(value_0)
        value_0_column.append(value_0)
        value_1_column.append(value_1)
        if size > limit_bytes: break
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from mrmpi.kernels.columns import MAX_FIELDS, Column, coalesce, from_scalars
from mrmpi.kernels.isolation import build_frozen_column, freeze_record

# One of `_SCALAR_TYPES`, `object` for any value, or a tuple of schemas.
Schema = Any
_SCALAR_TYPES = (int, float, bool, str, bytes)
_MAX_SCHEMA_DEPTH = 3
_MAX_BATCH_FIELDS = 16384  # The values of one batch should stay in the processor's cache.
_FIELD_BYTES = 64  # a scalar object and the reference to it


def collect_batches(records: Iterable[Any], batch_bytes: int) -> Iterator[Column]:
    """Yield `records` as batches of at most about `batch_bytes`, or of one record."""
    return coalesce(_collect_columns(iter(records), batch_bytes), batch_bytes // 4)


def _collect_columns(records: Iterator[Any], batch_bytes: int) -> Iterator[Column]:
    schema, pending = None, list(islice(records, 1))
    while pending:
        # The schema only widens, so a split has few batches that a mismatch cuts short.
        schema = _merge_schemas(schema, _infer_schema(pending[0]))
        collect, leaves = _compile_collector(schema)
        max_records = max(1, min(_MAX_BATCH_FIELDS, batch_bytes // _FIELD_BYTES) // len(leaves))
        leaf_values: list[list[Any]] = [[] for _ in leaves]
        remaining = chain(pending, islice(records, max_records - 1))
        pending = collect(remaining, batch_bytes, *leaf_values)
        if leaf_values[0]:
            batch = _build_batch(schema, iter(leaf_values))
            del leaf_values, remaining
            yield batch
            del batch
        pending = pending or list(islice(records, 1))


def _infer_schema(record: Any, depth: int = 0) -> Schema:
    if type(record) is tuple and 0 < len(record) <= MAX_FIELDS and depth < _MAX_SCHEMA_DEPTH:
        return tuple(_infer_schema(field, depth + 1) for field in record)
    if type(record) is int and record.bit_length() > 64:  # Its size must be measured.
        return object
    return type(record) if type(record) in _SCALAR_TYPES else object


def _merge_schemas(earlier: Schema | None, later: Schema) -> Schema:
    if earlier is None or earlier == later:
        return later
    if type(earlier) is type(later) is tuple and len(earlier) == len(later):
        return tuple(map(_merge_schemas, earlier, later, strict=True))
    return object


def _build_batch(schema: Schema, leaf_values: Iterator[list[Any]]) -> Column:
    if type(schema) is tuple:
        return tuple(_build_batch(field, leaf_values) for field in schema)
    values = next(leaf_values)
    return build_frozen_column(values) if schema is object else from_scalars(values, schema)


@lru_cache(maxsize=256)
def _compile_collector(schema: Schema) -> tuple[Callable[..., list[Any]], list[str]]:
    """Return the loop for `schema`, and the names of its leaves.

    The loop takes the records, `limit_bytes` and a list for each leaf. It returns a list with the
    first record that does not match, which is empty if all match.
    """
    checks: list[str] = []
    appends: list[str] = []
    leaves: list[str] = []

    def generate(name: str, schema: Schema) -> None:
        if type(schema) is tuple:
            fields = [f"{name}_{index}" for index in range(len(schema))]
            mismatch = f"type({name}) is not tuple or len({name}) != {len(schema)}"
            checks.append(f"if {mismatch}: return [value]")
            checks.append(f"{', '.join(fields)}, = {name}")
            for field, field_schema in zip(fields, schema, strict=True):
                generate(field, field_schema)
            return
        leaves.append(f"{name}_column")
        if schema is object:
            appends.append(f"{name}, field_bytes = freeze_record({name}); size += field_bytes")
        else:
            checks.append(f"if type({name}) is not {schema.__name__}: return [value]")
        if schema in (str, bytes):
            appends.append(f"size += len({name})")
        appends.append(f"{name}_column.append({name})")

    generate("value", schema)
    body = [*checks, *appends, "if size > limit_bytes: break"]
    source = "\n".join(
        [
            f"def collect(records, limit_bytes, {', '.join(leaves)}):",
            "    size = 0",
            "    for value in records:",
            *(f"        {line}" for line in body),
            "    return []",
        ]
    )
    namespace: dict[str, Any] = {"__name__": __name__, "freeze_record": freeze_record}
    exec(compile(source, "<collector>", "exec"), namespace)
    return namespace["collect"], leaves
