"""A column of text as UTF-8 bytes, so that a large file need not become a Python string for each cell."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.ragged import Ragged, offsets_of

# [256] each kind of Unicode space begins with one of these bytes.
SPACE_STARTS = np.isin(np.arange(256), [*range(0x21), 0xC2, 0xE1, 0xE2, 0xE3])


class Cells(Sequence[str]):
    def __init__(self, utf8: Ragged) -> None:
        self.utf8 = utf8

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Cells":
        if isinstance(strings, Cells):
            return strings
        return cls(Ragged.of_bytes(list(map(str.encode, strings, repeat("utf-8"), repeat("replace")))))

    @classmethod
    def of_arrow(cls, array: Any) -> "Cells":
        """From Arrow strings with no nulls, which must have been validated: kernels trust their UTF-8."""
        array = array.cast("large_string")
        array = array.combine_chunks() if hasattr(array, "chunks") else array
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
        return cls(Ragged.of(np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]].copy(), bounds - bounds[0]))

    def __len__(self) -> int:
        return len(self.utf8)

    def __getitem__(self, row: Any) -> Any:
        return Cells(self.utf8.take(row)) if isinstance(row, slice | np.ndarray) else self.utf8[row].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        data = self.utf8.flat().tobytes()
        yield from [data[start:end].decode() for start, end in pairwise(offsets_of(self.utf8.lengths).tolist())]

    def trimmed(self) -> tuple["Cells", Array]:
        """The cells without the blanks around them, and [cells] False where that is sure to be all that they need.

        The others may end in another kind of space, hold a carriage return, or change under NFC.
        """
        starts, ends, untidy = _trim(self.utf8.values, self.utf8.starts, self.utf8.ends, SPACE_STARTS)
        return Cells(Ragged(self.utf8.values, starts, ends)), untidy

    def changed(self, where: Array, change: Callable[[str], str]) -> "Cells":
        """With `change` applied to the marked cells. Only those pass through Python."""
        if not where.any():
            return self
        kept, new = self.utf8.take(~where), Cells.of(map(change, self[where])).utf8
        both = Ragged.of(np.concatenate([kept.flat(), new.values]), offsets_of(np.append(kept.lengths, new.lengths)))
        return Cells(both.take(np.where(where, len(kept) + np.cumsum(where), np.cumsum(~where)) - 1))


@kernel
def _trim(data: Array, starts: Array, ends: Array, space_starts: Array) -> tuple[Array, Array, Array]:
    starts, ends, untidy = starts.copy(), ends.copy(), np.zeros(len(starts), np.bool_)
    for row in range(len(starts)):
        while starts[row] < ends[row] and (data[starts[row]] == 0x20 or 0x09 <= data[starts[row]] <= 0x0D):
            starts[row] += 1
        while starts[row] < ends[row] and (data[ends[row] - 1] == 0x20 or 0x09 <= data[ends[row] - 1] <= 0x0D):
            ends[row] -= 1
        cell, odd = data[starts[row] : ends[row]], np.uint8(0)
        for i in range(len(cell)):
            # NFC leaves alone all that is below U+0300, and the ideographs from U+4000 to U+9FFF.
            odd |= np.uint8((cell[i] == 0x0D) | ((cell[i] >= 0xCC) & ((cell[i] < 0xE4) | (cell[i] > 0xE9))))
        if len(cell):
            untidy[row] = odd != 0 or space_starts[cell[0]] or cell[-1] < 0x20 or cell[-1] == 0x85 or cell[-1] == 0xA0
    return starts, ends, untidy
