"""What a SOURCE is: a benchmark, a hub id, a file, a folder or a table in memory. Each becomes named splits."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from gramnet.config import Data
from gramnet.data import hub
from gramnet.data.formats.read import format_of, read_file
from gramnet.data.label_cells import tidy_name
from gramnet.data.table import TABLE_ROWS, Note, Table
from gramnet.errors import InputError, listing, suggest
from gramnet.runtime.files import STANDARD_INPUT, TextFile, is_readable

SAMPLE = Path(__file__).parent / "sample"
_SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(("validation", "valid", "val", "dev"), "validation")
_SPLIT_FILE = re.compile(rf"({'|'.join(_SPLITS)})(-\d+-of-\d+.*)?(\..*)?", re.IGNORECASE)
Reader = Callable[[], Iterator[Table]]


@dataclass(frozen=True)
class Source:
    name: str
    data: Data  # with a benchmark's columns, and a classes.txt, filled in
    splits: dict[str, Reader]
    classes: tuple[str, ...] = ()  # the lines of data.classes

    def tables(self) -> Iterator[Table]:
        return chain.from_iterable(read() for read in self.splits.values())

    def for_testing(self) -> "Source":
        """The test split, or all there is where the source is not split."""
        return replace(self, splits={"test": self.splits["test"]}) if "test" in self.splits else self


def open_source(data: Data, note: Note, labelled: bool = True) -> Source:
    source = _open(data, note, labelled)
    if not (labelled and (name := source.data.classes)):
        return source
    if not is_readable(path := Path(name).expanduser()):
        raise InputError(f"{name}: no such file. data.classes is a text file with one class name on each line.")
    return replace(source, classes=tuple(filter(None, map(tidy_name, TextFile(path, data.encoding).lines()))))


def input_files(data: Data) -> list[Path | int]:
    """What reading this source may open, as paths or descriptors. No output may take their place."""
    found: list[Path | int] = [Path(data.classes).expanduser()] if data.classes else []
    if not isinstance(data.source, str):
        return found
    if (path := Path(data.source).expanduser()) == STANDARD_INPUT:
        return [*found, 0]
    if not path.is_dir():
        return [*found, path]
    entries = [entry for entry in _visible(path) if _SPLIT_FILE.fullmatch(entry.name)]
    parts = entries or [entry for entry in _visible(path) if entry.is_dir()]
    return [*found, path / "classes.txt", *(file for part in parts for file in (part, *part.rglob("*")))]


def _open(data: Data, note: Note, labelled: bool) -> Source:
    source = data.source
    if source is None:
        raise InputError("No data was given. Pass --data FILE, or set data.source. To try gramnet, use --data sample.")
    if not isinstance(source, str):
        return Source(f"the {type(source).__name__}", data, _objects(source, data, labelled, note))
    if source.startswith("hf:"):
        return Source(source, data, _objects(hub.load_repository(source[3:]), data, labelled, note, source))
    path = Path(source).expanduser()
    if source in hub.BENCHMARKS and not path.exists():
        return _benchmark(source, data, labelled, note)
    if source == "sample" and not path.exists():
        path = SAMPLE
    if not source or not (path.exists() or path == STANDARD_INPUT):
        nearby = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggest(path.name, [*nearby, "sample", *hub.BENCHMARKS])
        hint = hint if hint.startswith("Did") else "Give a file, a folder, a benchmark's name or hf:owner/name."
        raise InputError(f"{source}: no such file or folder. {hint}")
    classes = path / "classes.txt"  # Zhang's archives name their classes here
    if data.classes is None and classes.is_file():
        data = data.model_copy(update={"classes": str(classes)})
    return Source("standard input" if path == STANDARD_INPUT else source, data, _local(path, data, labelled, note))


def _benchmark(name: str, data: Data, labelled: bool, note: Note) -> Source:
    benchmark = hub.BENCHMARKS[name]
    known = {"text": benchmark.text, "label": (benchmark.label,), "escaped_newlines": benchmark.escaped_newlines}
    data = data.model_copy(update={k: v for k, v in known.items() if getattr(data, k) == Data.model_fields[k].default})
    if "://" in benchmark.location:
        return Source(name, data, _local(hub.fetch_archive(benchmark.location), data, labelled, note))
    loaded = hub.load_repository(benchmark.location)
    splits = {"train": loaded["train"]} | ({"test": loaded[benchmark.test_split]} if benchmark.test_rows else {})
    return Source(name, data, _objects(splits, data, labelled, note, name))


def _local(path: Path, data: Data, labelled: bool, note: Note) -> dict[str, Reader]:
    def read(paths: list[Path]) -> Iterator[Table]:
        for each in paths:
            if each.is_dir():
                yield from _read_classes(each, data, note)
            else:
                yield from read_file(files[each], data, labelled, note)

    # A pipe is taken in here, in the caller's thread, where a signal can end the wait.
    if not path.is_dir():
        files = {path: TextFile(path, data.encoding)}
        return {"train": partial(read, [path])}
    entries = _visible(path)
    found: dict[str, list[Path]] = {}
    for entry in entries:
        if match := _SPLIT_FILE.fullmatch(entry.name):
            found.setdefault(_SPLITS[match[1].lower()], []).append(entry)
    # Among folders of classes, one may be called "test".
    if not found or ("train" not in found and sum(entry.is_dir() for entry in entries) > len(found)):
        return {"train": partial(read, [path])}
    for split, paths in found.items():
        shards = {re.sub(r"-\d+-of-(\d+)[^.]*", r"-of-\1", each.name) for each in paths}
        if len(shards) > 1:
            raise InputError(f"{path} has several {split} splits: {listing(p.name for p in paths)}. Keep one.")
    files = {each: TextFile(each, data.encoding) for paths in found.values() for each in paths}
    others = [entry.name for entry in entries if entry not in files and format_of(entry.name) not in (None, "json")]
    if others:
        note(f"{path}: only train, validation and test are splits; {listing(others)} is not read.")
    return {split: partial(read, found[split]) for split in ("train", "validation", "test") if split in found}


def _visible(folder: Path) -> list[Path]:
    system = ("thumbs.db", "desktop.ini", "__macosx")
    return sorted(p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in system)


def _read_classes(folder: Path, data: Data, note: Note) -> Iterator[Table]:
    """A folder for each class, with one text in each file."""
    entries = _visible(folder)
    loose = [entry.name for entry in entries if not entry.is_dir()]
    if len(loose) == len(entries):
        raise InputError(
            f"{folder} has no train.* file and no folder for each class"
            + (f", only {listing(loose)}. Pass one of those files as the data." if loose else ". It is empty.")
        )
    if loose:
        note(f"{folder}: {listing(loose)} stand in no class's folder, and are not read.")

    def files(parent: Path) -> Iterator[Path]:
        for entry in _visible(parent):
            yield from files(entry) if entry.is_dir() and not entry.is_symlink() else [entry]

    found = [(entry.name, file) for entry in entries if entry.is_dir() for file in files(entry)]
    if table := next((file for _, file in found if format_of(file.name) in ("csv", "tsv", "parquet", "xlsx")), None):
        raise InputError(f"{folder} is read as a folder for each class, but {table} is a table. Pass that file.")
    for start in range(0, len(found), TABLE_ROWS // 16):
        part = found[start : start + TABLE_ROWS // 16]
        texts = ["".join(TextFile(file, data.encoding).lines()) for _, file in part]
        columns = [[str(file.relative_to(folder)) for _, file in part], [label for label, _ in part], texts]
        yield Table(
            str(folder),
            ["file", "label", "text"],
            list(columns),
            range(start + 1, start + len(part) + 1),
            "file",
            "folder",
        )


def _objects(source: Any, data: Data, labelled: bool, note: Note, origin: str = "") -> dict[str, Reader]:
    """A table, or a mapping from split names to tables or paths."""
    origin = origin or f"the {type(source).__name__}"
    if (
        isinstance(source, Mapping)
        and source
        and not set(source) & set(_SPLITS)
        and all(map(_is_frame, source.values()))
    ):
        if len(source) > 1:
            raise InputError(
                f"{origin} has the splits {listing(source)}, and none is train or test. "
                "In Python, pass those to use, as in data={'train': ..., 'test': ...}."
            )
        source = {"train": next(iter(source.values()))}
    if not (isinstance(source, Mapping) and set(source) & set(_SPLITS)):
        return {"train": partial(read_object, source, origin)}
    if len(twins := [name for name in source if _SPLITS.get(name) == "validation"]) > 1:
        raise InputError(f"{origin} has several validation splits: {listing(twins)}. Keep one.")
    if unused := [name for name in source if name not in _SPLITS]:
        note(f"{origin}: only train, validation and test are splits; {listing(unused)} is not read.")
    return {
        _SPLITS[name]: _whole(str(part), data, labelled, note)
        if isinstance(part, str | Path)
        else partial(read_object, part, f"{origin} ({name})")
        for name, part in source.items()
        if name in _SPLITS
    }


def _whole(name: str, data: Data, labelled: bool, note: Note) -> Reader:
    return _open(data.model_copy(update={"source": name}), note, labelled).tables


def is_table(value: Any) -> bool:
    """As against a sequence of texts. A frame of one column is that column, whatever its name."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], Mapping)
    return (
        isinstance(value, Mapping)
        or (_is_frame(value) and getattr(value, "shape", (0, 2))[1] != 1)
        or hasattr(value, "with_format")
    )


def _is_frame(value: Any) -> bool:
    """As against a column."""
    return hasattr(value, "with_format") or (hasattr(value, "columns") and len(getattr(value, "shape", ())) == 2)


def read_object(source: Any, origin: str) -> Iterator[Table]:
    if hasattr(source, "with_format"):  # datasets
        yield from hub.dataset_tables(source, origin)
    elif hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas, whose columns may mix types
        for start in range(0, max(len(source), 1), TABLE_ROWS):
            part = source.iloc[start : start + TABLE_ROWS].astype(object)
            columns = [column.where(column.notna(), None).tolist() for _, column in part.items()]
            yield Table(origin, list(map(str, source.columns)), list(columns), range(start, start + len(part)), "row")
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):  # Polars, Arrow
        import pyarrow

        from gramnet.data.formats.parquet import arrow_tables

        yield from arrow_tables(pyarrow.RecordBatchReader.from_stream(source), origin)
    else:
        if isinstance(source, list) and all(isinstance(row, Mapping) for row in source):
            source = {key: [row.get(key) for row in source] for key in dict.fromkeys(chain.from_iterable(source))}
        if isinstance(source, Mapping) and any(isinstance(value, str) for value in source.values()):  # one row
            source = {key: [value] for key, value in source.items()}
        sizes = (
            {len(c) if hasattr(c, "__len__") else -1 for c in source.values()} if isinstance(source, Mapping) else {}
        )
        if len(sizes) != 1 or -1 in sizes:
            raise InputError(
                f"Cannot read {origin} as data. Give a path, a pandas, Polars or `datasets` table, "
                "a list of dicts, or a dict of columns of equal length."
            )
        yield Table(origin, list(map(str, source)), [list(c) for c in source.values()], range(max(sizes)), "row")
