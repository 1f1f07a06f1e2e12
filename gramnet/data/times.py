"""A column of times as numbers that rise with time. All rows together say whether the day or the month is first."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from gramnet.config import Data
from gramnet.data.columns import number
from gramnet.data.table import Table
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Growing

_DATE = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})\.?(?:[, T]+(.*))?")
_UNMARKED = re.compile(r"\d\d?\.(19|20)\d\d|[0-3]?\d[0-3]\d(19|20)\d\d")  # such as 03.2021 and 25102026
_ORDERS = ((2, 1, 0), (2, 0, 1), (0, 1, 2))  # where the year, the month and the day stand
_FORMAT = "Say how it is written with data.time_format, such as '%d/%m/%Y %H:%M' or '%m/%d/%y'."


class Times:
    def __init__(self, data: Data) -> None:
        self.column, self.format = data.time or "", data.time_format
        self.orders = {order: Growing(np.float64) for order in range(len(_ORDERS))}  # those that fit every row so far
        self.doubt = ""  # the first time that has two readings

    def add(self, table: Table) -> None:
        cells = table.strings(self.column, "data.time")
        readings = np.array([self._read(cell.strip()) for cell in cells]).reshape(len(cells), len(_ORDERS))

        def about(row: int) -> str:
            return f"{table.place(row)}: the time is {listing([cells[row]])}"

        if not self.format and len(cells) > 1 and all(_UNMARKED.fullmatch(cell.strip()) for cell in cells):
            raise InputError(f"{about(0)}, which may be a date that does not sort as a number. {_FORMAT}")
        if (unread := np.isnan(readings).all(1)).any():
            remedy = f"It does not fit data.time_format, '{self.format}'." if self.format else _FORMAT
            raise InputError(f"{about(int(unread.argmax()))}. {remedy}")
        fits = np.logical_and.accumulate(np.isfinite(readings[:, list(self.orders)]))  # [rows, orders]
        if not fits.any(1).all():
            raise InputError(
                f"{about(int(fits.any(1).argmin()))}, with the day and the month in another order than in the rows "
                "before it. Write them all one way, such as 2024-01-31; data.time_format names that way."
            )
        self.orders = {order: kept for order, kept in self.orders.items() if np.isfinite(readings[:, order]).all()}
        for order, kept in self.orders.items():
            kept.add(readings[:, order])
        if not self.doubt and (differs := np.ptp(readings[:, list(self.orders)], axis=1) > 0).any():
            self.doubt = about(int(differs.argmax()))

    def skip(self, rows: int) -> None:
        for kept in self.orders.values():
            kept.add(np.ones(rows))

    def finish(self) -> Array:
        first, *others = (kept.finish() for kept in self.orders.values())
        if any((first != other).any() for other in others):
            raise InputError(f"{self.doubt}, and no row shows which part is the day and which the month. {_FORMAT}")
        return first

    def _read(self, cell: str) -> list[float]:
        """For each order; NaN where the cell cannot be read that way."""
        if not self.format and (date := _DATE.fullmatch(cell)):
            clock = _seconds(f"1970-01-01 {date[5]}") if date[5] else 0.0
            return [_midnight(*(date[(1, 3, 4)[i]] for i in order)) + clock for order in _ORDERS]
        found = math.nan if self.format else number(cell)
        return [found if math.isfinite(found) else _seconds(cell, self.format)] * len(_ORDERS)


@lru_cache(1 << 14)
def _midnight(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4) or len(month + day) > 4:
        return math.nan
    return _seconds(f"{year} {month} {day}", "%Y %m %d" if len(year) == 4 else "%y %m %d")


@lru_cache(1 << 17)
def _seconds(cell: str, shape: str | None = None) -> float:
    try:
        moment = datetime.strptime(cell, shape) if shape else _parsed(cell)
    except (ValueError, OverflowError):
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _parsed(cell: str) -> datetime:
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        from dateutil.parser import parse

        # The library guesses an order, and fills in what is missing. A date is whole if neither changes it.
        one = parse(cell, default=datetime(2000, 1, 1))
        if not cell.startswith("1970-01-01 ") and one != parse(cell, default=datetime(2004, 3, 3), dayfirst=True):
            raise
        return one
