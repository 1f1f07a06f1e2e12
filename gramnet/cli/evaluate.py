from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from gramnet.classifier import load
from gramnet.cli.display import say_json, say_table, warn
from gramnet.config import Data
from gramnet.data.sources import input_files
from gramnet.evaluation.evaluate import assess
from gramnet.evaluation.metrics import Evaluation
from gramnet.evaluation.report import check_destination, write_report
from gramnet.evaluation.summary import class_rows, confusions, headline

PRINTED_CLASSES = 15  # past this, the commonest confusions are listed instead


def run(arguments: Namespace) -> None:
    report = check_destination(arguments.report, input_files(Data(source=arguments.data))) if arguments.report else None
    assessment = assess(load(arguments.run, arguments.device), arguments.data, arguments.settings, arguments.config)
    result = assessment.result()
    if arguments.json:
        say_json(result)
        for note in result.notes:
            warn(note)
    else:
        show(result)
    if report:
        write_report(report, Path(arguments.run).resolve().name, assessment)


def show(result: Evaluation, said: Collection[str] = ()) -> None:
    say_table(["", ""], headline(result), left=(0, 1))
    say_table(["label", "precision", "recall", "F1", "support"], class_rows(result))
    if result.confusion and len(result.labels) <= PRINTED_CLASSES:
        numbers = [str(number) for number in range(1, len(result.labels) + 1)]
        rows = [[f"{n}. {label}", *row] for n, label, row in zip(numbers, result.labels, result.confusion, strict=True)]
        say_table(["true \\ predicted", *numbers], rows)
    elif result.confusion:
        say_table(["true", "predicted", "rows"], confusions(result), left=(0, 1))
    if result.published:
        errors = {"this model": result.error} | result.published
        say_table(["published", "error"], [(name, f"{error:.2%}") for name, error in errors.items()])
    for note in result.notes:
        if note not in said:
            warn(note)
