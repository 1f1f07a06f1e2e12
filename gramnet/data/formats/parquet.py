"""Parquet and Arrow tables, through Arrow."""

import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from gramnet.data.formats.json_rows import to_json
from gramnet.data.table import TABLE_BYTES, TABLE_ROWS, ArrowColumn, Shares, Table, kinds_in
from gramnet.errors import InputError, listing
from gramnet.runtime.files import TextFile

# What a column of JSON values holds so far: None, one of these types, [its entries' kind], or {key: kind}.
Kind = Any
_SMALL = pyarrow.int32()  # stands for whole numbers that a float also holds exactly
_WHOLE = [_SMALL, pyarrow.int64(), pyarrow.decimal128(38)]
_REMEDY = "Write .jsonl or .csv instead."


def read_parquet(file: TextFile) -> Iterator[Table]:
    try:
        with file.seekable() as raw:
            parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            batches = parquet.iter_batches(4096) if parquet.metadata.num_rows else [parquet.read()]
            yield from arrow_tables(batches, str(file), "parquet")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Write it again, or set data.format.") from None


def arrow_tables(batches: Iterable[Any], origin: str, kind: str = "") -> Iterator[Table]:
    """Arrow record batches as tables. A `datasets` ClassLabel becomes its name, and its -1 no label."""
    done = 0
    for whole in batches:
        try:
            whole.validate(full=True)
        except pyarrow.ArrowInvalid as error:
            raise InputError(f"{origin}, from row {done + 1:,}, is damaged ({error}). Write it again.") from None
        metadata = json.loads((whole.schema.metadata or {}).get(b"huggingface", "{}"))
        features, header = metadata.get("info", {}).get("features", {}), whole.schema.names
        pandas = {key: value for key, value in (whole.schema.metadata or {}).items() if key == b"pandas"}
        step = max(min(TABLE_ROWS, len(whole) * TABLE_BYTES // max(whole.nbytes, 1)), 1)
        for batch in (whole.slice(start, step) for start in range(0, max(len(whole), 1), step)):
            columns = [_named(ArrowColumn(array), features.get(header[i])) for i, array in enumerate(batch.columns)]
            yield Table(origin, header, columns, range(done + 1, done + len(batch) + 1), "row", kind, metadata=pandas)
            done += len(batch)


def _named(values: Sequence[Any], feature: Any) -> Sequence[Any]:
    inner = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(inner, dict) or inner.get("_type") != "ClassLabel":
        return values
    names = dict(enumerate(inner["names"])) | {-1: None}
    return [
        [names.get(i, i) for i in value] if isinstance(value, list) else names.get(value, value) for value in values
    ]


class ParquetWriter:
    """A column has one type, which must hold all of its values. `survey` any table that the first may not stand for."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.kinds: dict[str, Kind] = {}
        self.writer: Any = None

    def survey(self, table: Table) -> None:
        for name, column in zip(table.header, table.columns, strict=True):
            if isinstance(column, ArrowColumn):
                continue
            if isinstance(column, Shares):
                self.kinds[name] = pyarrow.float64()
                continue
            for row, value in enumerate(column[:1] if kinds_in(column) == {str} else column):
                try:
                    self.kinds[name] = _widened(self.kinds.get(name), value)
                except TypeError:
                    raise InputError(
                        f"{table.place(row)}: '{name}' is {listing([to_json(value)])}, and no Parquet type holds "
                        f"both that and the column's other values. {_REMEDY}"
                    ) from None

    def write(self, table: Table) -> None:
        try:
            if self.writer is None:
                self.survey(table)
            arrays = [self._array(name, column) for name, column in zip(table.header, table.columns, strict=True)]
            whole = pyarrow.table(arrays, table.header, metadata=table.metadata or None)
            self.writer = self.writer or pyarrow.parquet.ParquetWriter(self.file, whole.schema)
            self.writer.write_table(whole.cast(self.writer.schema))
        except (pyarrow.ArrowException, OverflowError) as error:
            place = table.place(0) if len(table) else table.origin
            raise InputError(f"{place} or a later row cannot be written as Parquet ({error}). {_REMEDY}") from None

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _array(self, name: str, column: Sequence[Any]) -> Any:
        if isinstance(column, ArrowColumn):
            return column.array
        values = list(map(_floated, column) if kinds_in(column) & {Decimal, list, dict} else column)
        return pyarrow.array(values, _arrow_type(self.kinds.get(name)))


def _widened(kind: Kind, value: Any) -> Kind:
    """The kind that also holds this value exactly. Raises TypeError where there is none."""
    if value is None:
        return kind
    if isinstance(value, list) and isinstance(kind, list | None):
        inner = kind[0] if kind else None
        for entry in value:
            inner = _widened(inner, entry)
        return [inner]
    if isinstance(value, dict) and isinstance(kind, dict | None):
        fields = kind or {}
        for key, entry in value.items():
            fields[key] = _widened(fields.get(key), entry)
        return fields
    if isinstance(kind, list | dict):
        raise TypeError
    own = _own_type(value)
    if kind is None or kind == own:
        return own
    if kind in _WHOLE and own in _WHOLE:
        return max(kind, own, key=_WHOLE.index)
    if {kind, own} == {_SMALL, pyarrow.float64()}:
        return pyarrow.float64()
    raise TypeError


def _own_type(value: Any) -> Any:
    if isinstance(value, str | bool):
        return pyarrow.string() if isinstance(value, str) else pyarrow.bool_()
    if isinstance(value, int) and abs(value) < 10**38:
        return _WHOLE[(abs(value) > 2**53) + (not -(2**63) <= value < 2**63)]
    # Programs print a float with up to 17 digits. A number with more is not one.
    if isinstance(value, Decimal) and value in (Decimal(repr(float(value))), Decimal(f"{float(value):.17g}")):
        return pyarrow.float64()
    if isinstance(value, float):
        return pyarrow.float64()
    raise TypeError


def _arrow_type(kind: Kind) -> Any:
    """A column of nothing but missing values is taken for text. Parquet has no object without fields."""
    if isinstance(kind, list):
        return pyarrow.list_(_arrow_type(kind[0]))
    if isinstance(kind, dict):
        fields = {key: _arrow_type(inner) for key, inner in kind.items()}
        return pyarrow.struct(fields) if fields else pyarrow.map_(pyarrow.string(), pyarrow.string())
    return pyarrow.string() if kind is None else pyarrow.int64() if kind == _SMALL else kind


def _floated(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _floated(entry) for key, entry in value.items()}
    return (
        list(map(_floated, value)) if isinstance(value, list) else float(value) if isinstance(value, Decimal) else value
    )
