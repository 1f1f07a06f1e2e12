from argparse import Namespace
from pathlib import Path

from gramnet.cli.display import say, say_json, say_table, warn
from gramnet.deployment.export import export, parse_size


def run(arguments: Namespace) -> None:
    limit = None if arguments.max_size is None else parse_size(arguments.max_size)
    result = export(
        Path(arguments.run).expanduser(),
        Path(arguments.out).expanduser(),
        limit,
        arguments.data,
        arguments.settings,
        warn,
        arguments.config,
    )
    if arguments.json:
        return say_json(result)
    if result.before and result.after:
        scores = {"original": result.before, "compressed": result.after}
        say_table(
            ["on the run's test rows", "accuracy", "macro F1"],
            [(name, f"{s.accuracy:.2%}", f"{s.macro_f1:.4f}") for name, s in scores.items()],
        )
        say(f"Compression cost {100 * (result.before.accuracy - result.after.accuracy):.2f} points of accuracy.")
    elif limit:
        warn("There are no test rows to measure the cost of compression on. Use gramnet evaluate --data.")
    say(f"Wrote {result.size:,} bytes to {arguments.out}. It agrees with its model to within {result.difference:.1e}.")
