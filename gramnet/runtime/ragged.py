"""Rows of different lengths in one flat array, in memory or mapped from disk."""

import io
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from gramnet.runtime.jit import Array, kernel

IN_MEMORY_BYTES = 128 << 20
MAPPED_AROUND = 2 << 20  # the most that one page fault maps


def offsets_of(lengths: Array) -> Array:
    """[n] lengths to [n + 1] positions in a flat array."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


class _Mapping(mmap.mmap):
    """A mapped file that stays open, so that worker processes can map it too."""

    descriptor: int

    @classmethod
    def of(cls, descriptor: int) -> "_Mapping":
        # A writable mapping would be charged to memory, and refused where the file is larger than that.
        mapping = cls(descriptor, 0, access=mmap.ACCESS_READ)
        mapping.descriptor = descriptor
        weakref.finalize(mapping, os.close, descriptor)
        return mapping


@dataclass(frozen=True)
class Ragged:
    values: Array
    starts: Array  # [rows]
    ends: Array  # [rows]
    mapping: "_Mapping | None" = None

    @classmethod
    def of(cls, values: Array, offsets: Array) -> "Ragged":
        return cls(values, offsets[:-1], offsets[1:])

    @classmethod
    def of_bytes(cls, rows: list[bytes]) -> "Ragged":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls.of(np.frombuffer(bytearray().join(rows), np.uint8), offsets_of(lengths))

    @classmethod
    def of_lists(cls, rows: list[list[int]]) -> "Ragged":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls.of(np.array([value for row in rows for value in row], np.int32), offsets_of(lengths))

    @classmethod
    def mapped(cls, file: IO[bytes], dtype: DTypeLike, offsets: Array) -> "Ragged":
        mapping = _Mapping.of(os.dup(file.fileno()))
        return cls(np.frombuffer(mapping, dtype), offsets[:-1], offsets[1:], mapping)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> Array:
        return self.values[self.starts[row] : self.ends[row]]

    @property
    def lengths(self) -> Array:
        return self.ends - self.starts

    def take(self, rows: Array | slice) -> "Ragged":
        """A view of some rows. No values are copied."""
        return Ragged(self.values, self.starts[rows], self.ends[rows], self.mapping)

    def flat(self) -> Array:
        """The rows' values, end to end."""
        return _gather(self.values, self.starts, offsets_of(self.lengths))

    def padded(self, width: int) -> Array:
        """[rows, width] int64, filled with zeros on the right."""
        return _pad(self.values, self.starts, self.ends, width)

    def slices(self, size: int) -> Iterator[slice]:
        """Runs of rows with about `size` values each. Every row counts for a few, so that empty rows add up too."""
        if len(self) < 2:
            return iter([slice(0, len(self))])
        # Reading one row of a file maps in its neighbours too, so a run of scattered rows has to be shorter.
        cuts = _cuts(self.starts, self.ends, size, 0 if self.mapping is None else MAPPED_AROUND)
        return (slice(*pair) for pair in pairwise(cuts))

    def release(self) -> None:
        """Hand mapped pages back to the system's file cache, so that resident memory stays flat."""
        if self.mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)


def pickled(value: Any) -> tuple[bytes, list[int]]:
    """For a child process: the value with its mapped arrays left on disk, and the open files that it must inherit."""
    descriptors: list[int] = []

    class Pickler(pickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, _Mapping):
                descriptors.append(item.descriptor)
                return _Mapping.of, (item.descriptor,)
            if isinstance(item, Ragged) and item.mapping is not None:
                return _remapped, (item.mapping, item.values.dtype, item.starts, item.ends)
            return NotImplemented

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue(), descriptors


def _remapped(mapping: _Mapping, dtype: DTypeLike, starts: Array, ends: Array) -> Ragged:
    return Ragged(np.frombuffer(mapping, dtype), starts, ends, mapping)


class Growing:
    """An array built from pieces. Keeping many small pieces to join later would leave the heap full of holes."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype, self.buffer = dtype, bytearray()

    def add(self, values: Array) -> None:
        self.buffer += np.ascontiguousarray(values, self.dtype).data

    def finish(self) -> Array:
        return np.frombuffer(self.buffer, self.dtype)


class Spool:
    """Builds a Ragged from pieces, and moves to an unnamed file in `folder` once it is large."""

    def __init__(self, dtype: DTypeLike, folder: str | Path | None = None) -> None:
        self.values, self.lengths, self.folder = Growing(dtype), Growing(np.int32), folder
        self.file: IO[bytes] | None = None

    def add(self, values: Array, lengths: Array) -> None:
        self.lengths.add(lengths)
        self.values.add(values)
        if self.file is None and len(self.values.buffer) > IN_MEMORY_BYTES:
            if self.folder:
                Path(self.folder).mkdir(parents=True, exist_ok=True)
            self.file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115 (closed by finish)
        if self.file:
            self.file.write(self.values.buffer)
            self.values.buffer.clear()

    def finish(self) -> Ragged:
        offsets = offsets_of(self.lengths.finish())
        if self.file is None:
            return Ragged.of(self.values.finish(), offsets)
        with self.file as file:
            file.flush()
            return Ragged.mapped(file, self.values.dtype, offsets)


@kernel
def _cuts(starts: Array, ends: Array, size: int, longest_gap: int) -> list[int]:
    """0, each row that takes the running total past a multiple of `size`, and the number of rows."""
    cuts, total = [0], 0
    for row in range(len(starts)):
        total += ends[row] - starts[row] + 16
        total += min(abs(starts[row] - ends[row - 1]), longest_gap) // 256 if row else 0
        if total > size:
            total = (total - 1) % size + 1
            if row:
                cuts.append(row)
    cuts.append(len(starts))
    return cuts


@kernel
def _pad(values: Array, starts: Array, ends: Array, width: int) -> Array:
    out = np.zeros((len(starts), width), np.int64)
    for row in range(len(starts)):
        for i in range(min(ends[row] - starts[row], width)):
            out[row, i] = values[starts[row] + i]
    return out


@kernel
def _gather(values: Array, starts: Array, offsets: Array) -> Array:
    out = np.empty(offsets[-1], values.dtype)
    for row in range(len(starts)):
        source, target = values[starts[row] :], out[offsets[row] : offsets[row + 1]]
        for i in range(len(target)):
            target[i] = source[i]
    return out
