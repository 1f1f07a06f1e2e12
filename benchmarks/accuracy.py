"""Test accuracy of the default models beside fastText and scikit-learn.

The default blend's first two members are the default `word_cnn` and `linear`, with the same seed and rows,
so one run gives all three scores.
"""

import json
import statistics
from pathlib import Path

import gramnet
from benchmarks.common import accuracy, arguments, in_own_process, print_header, print_row, read
from benchmarks.peers import FASTTEXT_GRID, FASTTEXT_SETTINGS, by_character, fit_fasttext, fit_scikit
from gramnet.config.blends import BlendSettings
from gramnet.config.models import LinearSettings, WordCnnSettings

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


def ours(folder: Path, seed: int, runs: Path) -> list[float]:
    """The accuracy of `linear`, `word_cnn` and `blend`, and the seconds that the blend took."""
    run = runs / f"{folder.name}-{seed}"
    if not (run / "metrics.json").exists():
        gramnet.train(None, [f"training.seed={seed}"], data=folder, out=run, resume=True)
    blend, (texts, labels) = gramnet.load(run), read(folder, "test")
    cnn, linear = (gramnet.Classifier(member, blend.labels) for member in blend.model.members[:2])
    scores = [accuracy(each.predict(texts), labels) for each in (linear, cnn, blend)]
    return [*scores, json.loads((run / "metrics.json").read_bytes())["training_seconds"]]


def main() -> None:
    parser = arguments(__doc__, SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"), help="finished runs there are reused")
    parser.add_argument("--only", choices=("peers", "gramnet"))
    options, table = parser.parse_args(), []
    assert BlendSettings().members[:2] == (WordCnnSettings(), LinearSettings())
    names = [] if options.only == "gramnet" else ["fastText", "scikit-learn words", "scikit-learn chars"]
    print_header(
        "data",
        *names,
        *([] if options.only == "peers" else ["`linear`", "`word_cnn`", "`blend`", "`blend`, seconds (first seed)"]),
    )
    for name in options.sets:
        scores, seconds = peers(options.data / name) if names else [], []
        if options.only != "peers":
            runs = [ours(options.data / name, seed, options.runs) for seed in range(options.seeds)]
            scores, seconds = scores + [statistics.mean(each) for each in zip(*runs, strict=True)][:-1], runs[0][-1:]
        table.append(scores)
        print_row([name, *(f"{100 * score:.2f}" for score in scores), *seconds])
    print_row(["mean", *(f"{100 * statistics.mean(column):.2f}" for column in zip(*table, strict=True))])


if __name__ == "__main__":
    main()
