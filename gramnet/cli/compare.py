from argparse import Namespace
from pathlib import Path

from gramnet.classifier import load
from gramnet.cli.display import say, say_json, say_table
from gramnet.cli.progress import Shown
from gramnet.config import Data
from gramnet.data.sources import input_files
from gramnet.evaluation.evaluate import assess
from gramnet.evaluation.report import check_destination, write_report
from gramnet.experiments.compare import compare


def run(arguments: Namespace) -> None:
    models = [name.strip() for name in arguments.models.split(",") if name.strip()]
    report = check_destination(arguments.report, input_files(Data(source=arguments.data))) if arguments.report else None
    settings = [*arguments.settings, *[f"training.device={arguments.device}"] * (arguments.device != "auto")]
    with Shown() as progress:
        result = compare(
            arguments.data, models, settings, arguments.out and Path(arguments.out), progress, arguments.config
        )
    chosen = next(entry for entry in result.models if entry.model == result.recommended)
    if arguments.json:
        say_json(result)
    else:
        say_table(*result.table())
        say(f"Scores are on {result.examples:,} test rows. The ranges are paired 95% intervals, in points of accuracy.")
        say(f"{result.verdict()} Its run is {chosen.run}")
    if report:
        write_report(report, chosen.model, assess(load(chosen.run, arguments.device)), result)
