"""Every command's arguments."""

import argparse
import re

from gramnet import __version__

_SETTING = re.compile(r"[A-Za-z_]\w*(\.\w[^=]*)?=.*", re.DOTALL)
_SOURCE = "a file, a folder of splits, a benchmark's name, hf:owner/name, or 'sample'"
_SETTINGS = "Settings follow as key=value, such as {}. docs/configuration.md lists them."


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gramnet", description="Train, evaluate and ship text classifiers.")
    parser.add_argument("--version", action="version", version=f"gramnet {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str = "", run: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=example and _SETTINGS.format(example))
        sub.set_defaults(takes_settings=bool(example))
        sub.add_argument("--plugin", action="append", default=[], metavar="FILE.py", help="a file of your own networks")
        if run:
            sub.add_argument("run", metavar="RUN", help="a run folder, or a saved or exported model")
        return sub

    train = command("train", "train a model and score it on the test split", "training.epochs=3")
    train.add_argument("config", nargs="?", metavar="CONFIG.yaml")
    train.add_argument("--data", metavar="SOURCE", help=_SOURCE)
    train.add_argument(
        "--model",
        metavar="NAME",
        help="blend (the default), hybrid, transformer, word_cnn, char_cnn, lstm, linear, mean_vectors or dv_ngram",
    )
    train.add_argument("--out", metavar="RUN", help="the run's folder (default: a new one under runs/)")
    train.add_argument("--resume", action="store_true", help="go on from the last checkpoint in --out")
    train.add_argument("--overwrite", action="store_true", help="replace the run in --out")

    evaluate = command("evaluate", "score a model on labelled rows", "data.text=body", run=True)
    evaluate.add_argument("--data", metavar="SOURCE", help=f"{_SOURCE} (default: the run's own test split)")

    predict = command("predict", "add a prediction and a confidence to each row", "data.text=body", run=True)
    predict.add_argument(
        "file", nargs="?", metavar="FILE", help="a table, or a text on each line; - for standard input"
    )
    predict.add_argument("--text", action="append", help="a text to classify; may be repeated")
    predict.add_argument("--user", help="the user of the --text, for a personalised model")
    predict.add_argument(
        "--out", metavar="FILE", help=".csv, .tsv, .jsonl, .json, .parquet or .xlsx (default: standard output)"
    )
    predict.add_argument("--exact", action="store_true", help="leave formulas in CSV and TSV unguarded, for programs")

    inspect = command("inspect", "describe a source: labels, lengths, n-grams and faults", "data.label=topic")
    inspect.add_argument("source", nargs="?", metavar="SOURCE", help=_SOURCE)
    inspect.add_argument("--ngrams", type=_positive, default=1, metavar="N", help="the order of the n-grams to list")

    explain = command("explain", "show the n-grams behind a linear model, or the spans behind a prediction", run=True)
    explain.add_argument("--text", help="the text whose prediction to explain")

    compare = command(
        "compare", "train several models on one split, and name the cheapest good one", "data.label=topic"
    )
    compare.add_argument("--data", metavar="SOURCE", help=_SOURCE)
    compare.add_argument(
        "--models",
        default="linear,mean_vectors,word_cnn,blend",
        metavar="A,B,C",
        help="names or configs (default: %(default)s)",
    )

    benchmark = command("benchmark", "run configs on data sets, beside the published results", "training.epochs=3")
    benchmark.add_argument(
        "--data", default="ag_news", metavar="NAMES", help="sources, separated by commas (default: %(default)s)"
    )
    benchmark.add_argument(
        "--configs", nargs="+", default=["blend"], metavar="FILES", help="configs, tables of configs, or model names"
    )
    benchmark.add_argument("--seeds", type=_positive, default=1, metavar="N")
    benchmark.add_argument("--folds", type=_positive, metavar="K", help="cross-validate on all of each source's rows")

    export = command(
        "export", "write a folder that predicts without torch, with ONNX graphs", "data.text=body", run=True
    )
    export.add_argument("--out", required=True, metavar="DIR")
    export.add_argument("--max-size", metavar="SIZE", help="prune and quantise until the folder fits, such as 2MB")
    export.add_argument("--data", metavar="SOURCE", help="new labelled rows, to calibrate the compressed model on")

    compare.add_argument("--out", metavar="DIR", help="where the runs go (default: a new folder under runs/)")
    benchmark.add_argument(
        "--out", default="runs/benchmark", metavar="DIR", help="where the runs and the table go (default: %(default)s)"
    )
    for sub in (evaluate, predict, inspect, compare, export):
        sub.add_argument("--config", metavar="CONFIG.yaml", help="a config, as train takes; --config may be left out")
    for sub in (evaluate, predict, explain, compare):
        sub.add_argument("--device", choices=("auto", "cpu", "cuda", "mps"), default="auto", help="where networks run")
    for sub in (train, evaluate, inspect, explain, compare, benchmark, export):
        sub.add_argument("--json", action="store_true", help="print one JSON object")
    for sub in (evaluate, compare):
        sub.add_argument("--report", metavar="FILE", help="also write a self-contained HTML page")

    if not argv or argv[0] not in commands.choices:
        return parser.parse_args(argv)
    # Settings may stand anywhere, except as the value of the option before them.
    sub, rest, settings = commands.choices[argv[0]], list[str](), list[str]()
    takes_value = [option for action in sub._actions if action.nargs != 0 for option in action.option_strings]
    for before, word in zip(argv, argv[1:], strict=False):
        if before == "--text" and rest[-1:] == ["--text"]:  # a text may begin with a dash
            rest[-1] = f"--text={word}"
        elif (
            before not in takes_value
            and sub.get_default("takes_settings")
            and _SETTING.fullmatch(word)
            and "/" not in word.partition("=")[0]
        ):
            settings.append(word)
        elif before not in takes_value and "--config" in takes_value and re.fullmatch(r"[^-].*\.ya?ml", word):
            rest.append(f"--config={word}")
        else:
            rest.append(word)
    return sub.parse_intermixed_args(rest, argparse.Namespace(command=argv[0], settings=settings))
