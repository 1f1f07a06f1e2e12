"""Test accuracy of the default models beside fastText and scikit-learn."""

import json
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

import gramnet
from benchmarks.common import accuracy, arguments, in_own_process, print_header, print_row, read
from benchmarks.peers import FASTTEXT_GRID, FASTTEXT_SETTINGS, by_character, fit_fasttext, fit_scikit

SETS = "ag_news_half,imdb,dbpedia_sample,yelp_full_sample,amazon_full_sample,banking77,sst2,mr,trec,thucnews_titles"
Split = tuple[list[str], list[str]]


def score_fasttext(train: Split, test: Split, settings: tuple[int, float]) -> float:
    return accuracy(fit_fasttext(*train, *settings)[0](test[0]), test[1])


def peers(folder: Path) -> list[float]:
    """They train on the validation rows too, as gramnet's refit does."""
    texts, labels = read(folder, "train")
    if (folder / "validation.jsonl.gz").exists():
        texts, labels = (mine + more for mine, more in zip((texts, labels), read(folder, "validation"), strict=True))
    train, test = (by_character(texts), labels), (by_character(read(folder, "test")[0]), read(folder, "test")[1])
    rest, held = (
        [[value for i, value in enumerate(part) if (i % 10 == 0) == side] for part in train] for side in (False, True)
    )
    settings = FASTTEXT_SETTINGS.get(folder.name) or max(
        FASTTEXT_GRID, key=lambda each: in_own_process(score_fasttext, rest, held, each)
    )
    scikit = [accuracy(fit_scikit(*train, chars)[0](test[0]), test[1]) for chars in (False, True)]
    return [in_own_process(score_fasttext, train, test, settings), *scikit]


def ours(folder: Path, model: str, seed: int, options: Namespace) -> dict[str, Any]:
    """The run's test scores."""
    run = options.runs / f"{folder.name}-{model}-{seed}"
    if not (run / "metrics.json").exists():
        gramnet.train(None, [f"training.seed={seed}", *options.set], data=folder, model=model, out=run, resume=True)
    return json.loads((run / "metrics.json").read_bytes())["test"]


def main() -> None:
    parser = arguments(__doc__, SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"), help="finished runs there are reused")
    parser.add_argument("--models", default="peers,linear,word_cnn,blend", type=lambda names: names.split(","))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for gramnet")
    options, table = parser.parse_args(), []
    models = [model for model in options.models if model != "peers"]
    names = ["fastText", "scikit-learn words", "scikit-learn chars"] * ("peers" in options.models)
    print_header("data", *names, *(title for model in models for title in (f"`{model}`", "calibration error")))
    for name in options.sets:
        scores = peers(options.data / name) if names else []
        for model in models:
            tests = [ours(options.data / name, model, seed, options) for seed in range(options.seeds)]
            scores += [statistics.mean(test[key] for test in tests) for key in ("accuracy", "calibration_error")]
        table.append(scores)
        print_row([name, *(f"{100 * score:.2f}" for score in scores)])
    print_row(["mean", *(f"{100 * statistics.mean(column):.2f}" for column in zip(*table, strict=True))])


if __name__ == "__main__":
    main()
