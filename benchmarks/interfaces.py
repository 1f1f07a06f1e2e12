"""Every command and every Python call, for every model, on one text, on 1,000 rows and on 100,000.

The data sets have short texts and 77 classes, long texts and 2, and Chinese. Rows repeat where a set has too few.
The slow models learn only briefly, which does not change their speed, and are timed on fewer rows.
"""

import csv
import statistics
import tempfile
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import gramnet
from benchmarks.common import (
    CONFIGS,
    GRAMNET,
    arguments,
    best_seconds,
    in_own_process,
    measured,
    print_header,
    print_row,
    read,
)
from benchmarks.peers import by_character, fit_fasttext

BRIEFLY = ["data.max_rows=1000", "training.epochs=1", "training.refit=false"]
MODELS = {
    "linear": ["--model", "linear"],
    "word_cnn": ["--model", "word_cnn", "training.epochs=1", "training.refit=false"],
    "blend": ["--model", "blend", "training.epochs=1", "training.refit=false"],
    "mean_vectors": ["--model", "mean_vectors", "training.epochs=1", "training.refit=false"],
    "dv_ngram": ["--model", "dv_ngram", *BRIEFLY],
    "lstm": ["--model", "lstm", *BRIEFLY],
    "char_cnn": [CONFIGS / "char_cnn_small.yaml", *BRIEFLY],
}
FEW, MANY, MOST_SECONDS = 1000, 100_000, 10


def rows_of(folder: Path, count: int) -> list[tuple[str, str]]:
    rows = [row for split in ("test", "train") for row in zip(*read(folder, split), strict=True)]
    step = max(len(rows) // count, 1)  # some files are sorted by label
    return list(islice(cycle(rows[::step]), count))


def written(path: Path, rows: list[tuple[str, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def rates(predict: Callable[[list[str]], object], folder: Path) -> tuple[float, float, float]:
    """Milliseconds for one text of up to 200 characters, and texts a second on few rows and on many."""
    few, many = ([text for text, _ in rows_of(folder, count)] for count in (FEW, MANY))
    one = statistics.median(best_seconds(lambda text=text: predict([text[:200]]), 1) for text in few[:200])
    rate = FEW / best_seconds(lambda: predict(few), 2)
    many = many[: max(int(rate * MOST_SECONDS / 4), FEW)] if rate * MOST_SECONDS < MANY else many
    return 1000 * one, rate, len(many) / best_seconds(lambda: predict(many), 2 if len(many) == MANY else 1)


def model_rates(run: Path, folder: Path) -> tuple[float, float, float]:
    return rates(gramnet.load(run, "cpu").predict_proba, folder)


def fasttext_rates(folder: Path) -> tuple[float, float, float]:
    texts, labels = read(folder, "train")
    split = by_character if is_chinese(texts) else list
    predict = fit_fasttext(split(texts), labels, 5, 0.5)[0]
    return rates(lambda new: predict(split(new)), folder)


def is_chinese(texts: list[str]) -> bool:
    return sum(map(len, by_character(texts[:100]))) > 2 * sum(map(len, texts[:100]))


def seconds(*words: object) -> str:
    return f"{measured(*GRAMNET, *words)[0]:.2f}"


def time_model(name: str, folder: Path, scratch: Path, peer: float) -> tuple[list[object], list[object]]:
    """The cells of the table of Python calls, and of the table of commands."""
    run, exported, few, many = (scratch / each for each in (name, f"{name}-exported", "few.csv", "many.csv"))
    source = ["--data", few] if "data.max_rows=1000" in MODELS[name] else ["--data", folder]
    measured(*GRAMNET, "train", *MODELS[name], *source, "--out", run)
    export = seconds("export", run, "--out", exported)
    (one, some, most), (*_, as_exported) = (in_own_process(model_rates, each, folder) for each in (run, exported))
    text, quick = rows_of(folder, 1)[0][0][:200], most * MOST_SECONDS > MANY
    commands = [seconds("predict", each, "--text", text) for each in (run, exported)]
    for words in (["predict", run], ["evaluate", run, "--data"]):
        commands += [seconds(*words, few), seconds(*words, many) if quick else ""]
    commands += [seconds("explain", run, "--text", text), export]
    return [f"{one:.2f}", some, most, f"{most / peer:.2f}", f"{as_exported / most:.2f}"], commands


def time_fits(folder: Path, scratch: Path) -> list[object]:
    """What reads rows, and needs no trained model."""
    cells = []
    for count, file in ((FEW, scratch / "few.csv"), (MANY, scratch / "many.csv")):
        texts, labels = map(list, zip(*rows_of(folder, count), strict=True))
        calls = [
            lambda texts=texts, labels=labels: gramnet.TextClassifier("linear").fit(texts, labels),
            lambda texts=texts: gramnet.NgramVectorizer().fit_transform(texts),
        ]
        train = ["train", "--data", file, "--model", "linear", "--out", scratch / f"linear{count}"]
        found = [seconds("inspect", file), seconds(*train), *(f"{best_seconds(call, 2):.2f}" for call in calls)]
        cells.append([f"{count:,}", *found])
    return cells


def main() -> None:
    parser = arguments(__doc__, "banking77,imdb,thucnews_titles")
    parser.add_argument("--models", default=",".join(MODELS), type=lambda names: names.split(","))
    options, commands, fits = parser.parse_args(), [], []
    print(f"gramnet --help takes {min(measured(*GRAMNET, '--help')[0] for _ in range(3)):.2f} s.")
    print_header("data", "`predict_proba` of", "one text, ms", "1,000, texts/s", "100,000", "x fastText", "exported")
    for data in options.sets:
        folder = options.data / data
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            for count, file in ((FEW, "few.csv"), (MANY, "many.csv")):
                written(scratch / file, rows_of(folder, count))
            one, some, peer = in_own_process(fasttext_rates, folder)
            print_row([data, "fastText", f"{one:.2f}", some, peer, "", ""])
            for model in options.models:
                if model != "char_cnn" or not is_chinese(read(folder, "test")[0]):  # its alphabet is Latin
                    calls, times = time_model(model, folder, scratch, peer)
                    print_row([data, f"`{model}`", *calls])
                    commands.append([data, f"`{model}`", *times])
            fits += [[data, *cells] for cells in in_own_process(time_fits, folder, scratch)]
    names = "`predict --text`", "exported", "`predict` 1,000", "100,000", "`evaluate` 1,000", "100,000"
    print_header("data", "seconds for", *names, "`explain`", "`export`")
    for row in commands:
        print_row(row)
    print_header(
        "data", "seconds for rows", "`inspect`", "`train` linear", "`TextClassifier` linear", "`NgramVectorizer`"
    )
    for row in fits:
        print_row(row)


if __name__ == "__main__":
    main()
