"""Tables, notes and progress in a terminal. Nothing a user wrote is ever read as markup or as an escape code."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gramnet.printable import printable

LOG_SECONDS = 10  # between lines of progress, where standard error is not a terminal
_PIPE_WIDTH = 1000


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def say_json(result: Any) -> None:
    say(json.dumps(asdict(result), ensure_ascii=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> None:
    """The columns in `left` hold words, and the others numbers."""
    table = Table(box=None, pad_edge=False, show_header=any(header))
    for number, name in enumerate(header):
        table.add_column(_cell(name), justify="left" if number in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), end="\n\n")


def _cell(value: object) -> Text:
    return Text(printable(f"{value:,}" if isinstance(value, int) else " ".join(str(value).split("\n"))))


class Bar:
    """One stage at a time, with its rate and the time left."""

    def __init__(self) -> None:
        self.stage, self.done, self.logged = "", 0, 0.0
        self.live: Any = None
        self.console = Console(stderr=True)

    def update(self, stage: str, done: int, total: int, status: str) -> None:
        now = time.monotonic()
        if stage != self.stage or done < self.done:
            self.close()
            self.stage, self.first, self.logged = stage, (now, done), now - LOG_SECONDS + 2
        self.done = done
        rate = (done - self.first[1]) / max(now - self.first[0], 1e-9)
        left = time.strftime("%H:%M:%S", time.gmtime(seconds := (total - done) / rate if rate else 0))
        pace = (
            f"{rate:,.0f} texts/s  {f'{seconds // 86400:.0f}d ' if seconds >= 86400 else ''}{left} left" if rate else ""
        )
        if self.console.is_terminal:
            self._draw(done, total, f"{status}  {pace}")
        elif now - self.logged >= LOG_SECONDS or done >= total:
            self.logged = now
            warn(f"{stage} {done / total:4.0%}  {status}  {pace}".rstrip())

    def _draw(self, done: int, total: int, text: str) -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        if self.live is None:
            columns = (
                TextColumn(self.stage, markup=False),
                BarColumn(None),
                TaskProgressColumn(),
                TextColumn("{task.description}", markup=False),
            )
            self.live = Progress(*columns, console=self.console, refresh_per_second=2, redirect_stdout=False)
            self.live.add_task("")
            self.live.start()
        self.live.update(self.live.task_ids[0], completed=done, total=total, description=text)

    def close(self) -> None:
        if self.live:
            self.live.stop()
        self.live = None
