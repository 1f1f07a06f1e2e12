from argparse import Namespace
from pathlib import Path

from gramnet.cli.display import say, say_json, say_table
from gramnet.cli.progress import Shown
from gramnet.experiments.benchmark import Result, benchmark


def run(arguments: Namespace) -> None:
    configs = [name for word in arguments.configs for name in word.split(",") if name]
    sources, out = [name for name in arguments.data.split(",") if name], Path(arguments.out)
    with Shown() as progress:
        results = benchmark(sources, configs, arguments.settings, arguments.seeds, arguments.folds, out, progress)
    if arguments.json:
        return say_json(results)
    say_table(
        ["data", "config", "runs", "accuracy", "spread", "seconds", "published", ""],
        map(_row, results.rows),
        left=(0, 1, 7),
    )
    say(f"Saved in {out / 'results.csv'} and results.json.")


def _row(row: Result) -> list[object]:
    spread = "" if row.spread is None else f"{100 * row.spread:.2f}"
    published = f"{row.published_accuracy:.2%}" if row.published_accuracy else ""
    remarks = [row.published_model, None if row.comparable else "not comparable: not a full official set"]
    return [
        row.data,
        row.config,
        row.runs,
        f"{row.accuracy:.2%}",
        spread,
        f"{row.seconds:.1f}",
        published,
        "; ".join(filter(None, remarks)),
    ]
