"""Read and write Parquet files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mrmpi.errors import InputError
from mrmpi.io.disk import flush, reason
from mrmpi.io.files import File, Span
from mrmpi.io.versions import checking_unchanged, iterate_unchanged
from mrmpi.kernels.arrow import from_arrow, to_arrow
from mrmpi.kernels.columns import Column, as_tuples

_UNLIKE_FIELDS = "they differ in the number or the names of their fields"


def column_names(file: File) -> list[str]:
    with checking_unchanged([file]), _explained(f"cannot read {file.name}"):
        names: list[str] = pq.read_schema(file.path).names
    return names


def read_parquet(
    span: Span, names: Sequence[str], batch_bytes: int
) -> Iterator[tuple[int, Column]]:
    """Each batch with the number of its first row. A span gets its share of the row groups."""
    return iterate_unchanged([span.file], _read_row_groups(span, names, batch_bytes))


def _read_row_groups(
    span: Span, names: Sequence[str], batch_bytes: int
) -> Iterator[tuple[int, Column]]:
    file = span.file
    with (
        _explained(f"cannot read {file.name}"),
        _open(file, "ns") as fine,
        _open(file, "us", fine.metadata) as coarse,
    ):
        source = fine
        if missing := [name for name in names if name not in source.schema_arrow.names]:
            raise InputError(
                f"{file.name} has no column {missing[0]!r}; it has {source.schema_arrow.names}"
            )
        count, row = source.num_row_groups, 0
        for number in range(count):
            group = source.metadata.row_group(number)
            if span.start <= number * file.size // count < span.stop:
                # Dictionaries can make a group look far smaller than it is.
                each = max(group.total_byte_size // max(group.num_rows, 1), 16 * len(names))
                rows, first = max(1, batch_bytes // each), row
                source = coarse if _has_far_times(coarse, number) else fine
                for batch in source.iter_batches(rows, [number], list(names), use_threads=False):
                    yield first, from_arrow(batch.select(list(names)))
                    first += len(batch)
            row += group.num_rows


def _open(file: File, int96_unit: str, metadata: Any = None) -> Any:
    return pq.ParquetFile(
        file.path,
        metadata=metadata,
        buffer_size=1 << 18,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


def _has_far_times(coarse: Any, group: int) -> bool:
    """Whether Spark's INT96 times, such as its year 9999, would wrap around as nanoseconds."""
    for path in (column.path for column in coarse.schema if column.physical_type == "INT96"):
        for batch in coarse.iter_batches(row_groups=[group], columns=[path], use_threads=False):
            times = batch[0]
            while times.type.num_fields:
                is_list = not pa.types.is_struct(times.type)
                times = times.values if is_list else times.field(times.type.num_fields - 1)
            if (np.abs(times.drop_null().cast("int64").to_numpy()) > 2**63 // 1000).any():
                return True
    return False


def as_table(batch: Column, names: Sequence[str] | None) -> Any:
    """A column for each field of a tuple or each key of a dict, or else one column."""
    with _explained("cannot write these records as Parquet"):
        first = None if isinstance(batch, tuple) else batch[0]
        if isinstance(first, dict):
            rows = pa.Table.from_struct_array(to_arrow(batch))
            found = dict(zip(rows.column_names, rows.columns, strict=True))
            nulls = pa.nulls(len(rows))
            if not (names or found):  # Only a table that once had a column can count its rows.
                return pa.table({"": nulls}).select([])
            return pa.table({name: found.get(name, nulls) for name in names or found})
        if not names and isinstance(first, tuple):
            if len({getattr(record, "_fields", None) for record in batch}) > 1:
                raise pa.ArrowInvalid(_UNLIKE_FIELDS)
            names = getattr(first, "_fields", None)
        batch = as_tuples(batch)
        if isinstance(first, tuple) and not isinstance(batch, tuple):
            raise pa.ArrowInvalid(_UNLIKE_FIELDS)
        fields = batch if isinstance(batch, tuple) else (batch,)
        usual = {1: ["value"], 2: ["key", "value"]}.get(len(fields))
        names = list(names or usual or (f"f{number}" for number in range(len(fields))))
        if len(names) != len(fields):
            raise InputError(
                f"{len(names)} columns were named, but records have {len(fields)} fields"
            )
        return pa.table(list(map(_as_array, fields)), names, metadata={"fields": ascii(names)})


def common_schema(schemas: Sequence[Any], names: Sequence[str] | None) -> Any:
    with _explained("the records have no common type for Parquet"):
        if len({str(schema.metadata) for schema in schemas}) > 1:
            raise pa.ArrowInvalid(_UNLIKE_FIELDS)
        _refuse_lossy_promotions(schemas)
        empty = pa.schema([(name, pa.null()) for name in names or ["value"]])
        schema = pa.unify_schemas(schemas or [empty], promote_options="permissive")
        if not schema.names:
            raise pa.ArrowInvalid("they are all empty dicts; name the columns=")
        return schema.remove_metadata()


def _refuse_lossy_promotions(schemas: Sequence[Any]) -> None:
    """Between two parts, Arrow would turn text into bytes and round decimals to floats."""
    kinds_by_path = defaultdict(set)
    for schema in schemas:
        for path, kind in _list_leaf_kinds(pa.struct(schema), ()):
            kinds_by_path[path].add(kind)
    for kinds in kinds_by_path.values():
        for pair in ("bytes", "text"), ("decimals", "floats"):
            if kinds.issuperset(pair):
                raise pa.ArrowInvalid(f"a column mixes {' and '.join(pair)}")


def _list_leaf_kinds(
    data_type: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """The path and the kind of each value inside nested lists and structs."""
    for index in range(data_type.num_fields):
        field = data_type.field(index)
        yield from _list_leaf_kinds(field.type, (*path, field.name))
    if data_type in (pa.string(), pa.large_string()):
        yield path, "text"
    elif data_type in (pa.binary(), pa.large_binary()):
        yield path, "bytes"
    elif pa.types.is_decimal(data_type):
        yield path, "decimals"
    elif pa.types.is_floating(data_type):
        yield path, "floats"


def write_parquet(path: Path, schema: Any, tables: Iterable[Any]) -> None:
    # For numbers, looking for a dictionary takes most of the time.
    repetitive = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive) as writer:
        for table in tables:
            with _explained("the records have no common type for Parquet"):
                joined = pa.concat_tables(
                    [schema.empty_table(), table], promote_options="permissive"
                )
            writer.write_table(joined)
    flush(path)


def _as_array(column: Column) -> Any:
    column = as_tuples(column)
    if isinstance(column, tuple):
        names = [f"f{number}" for number in range(len(column))]
        return pa.StructArray.from_arrays(list(map(_as_array, column)), names)
    array = to_arrow(column)
    # Python's strings and the typed ones must agree.
    wider = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    return array.cast(wider[array.type]) if array.type in wider else array


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, UnicodeError, KeyError) as error:
        raise InputError(f"{failure}: {reason(error)}") from None
