"""What the benchmarks share."""

import argparse
import gzip
import json
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from gramnet.config import load_config
from gramnet.runs.plan import Plan, prepare
from gramnet.training.progress import Progress

CONFIGS = Path(__file__).parent.parent / "configs"
GRAMNET = [sys.executable, "-m", "gramnet"]


def arguments(description: str | None, sets: str = "") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="a folder of data sets, each a folder with train.jsonl.gz and test.jsonl.gz"
    )
    if sets:
        parser.add_argument("--sets", default=sets, type=lambda names: names.split(","))
    return parser


def read(folder: Path, split: str) -> tuple[list[str], list[str]]:
    with gzip.open(folder / f"{split}.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return [row["text"] for row in rows], [row["label"] for row in rows]


def plan_of(config: str, data: Any, *overrides: str) -> Plan:
    """A shipped config, ready to train."""
    return prepare(load_config(CONFIGS / f"{config}.yaml", overrides, data=data), Progress())


def best_seconds(action: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def measured(*words: object) -> tuple[float, float]:
    """The seconds and the peak resident gigabytes of a whole command."""
    # A child's peak begins at its parent's, so a small process stands between.
    runner = (
        "import resource, subprocess, sys, time; started = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9)"
    )
    done = subprocess.run([sys.executable, "-c", runner, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seconds, memory = map(float, done.stdout.split())
    return seconds, memory


def in_own_process(function: Callable[..., Any], *values: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *values).result()


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print_row(["---"] * len(names))


def print_row(cells: Iterable[object]) -> None:
    """A row of a Markdown table."""
    shown = (f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def accuracy(predicted: Sequence[Any], labels: Sequence[Any]) -> float:
    return sum(a == b for a, b in zip(predicted, labels, strict=True)) / len(labels)
