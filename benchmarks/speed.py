"""Fitting the linear model, and prediction, beside fastText and scikit-learn. All start from raw texts."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import gramnet
from benchmarks.common import GRAMNET, accuracy, arguments, best_seconds, in_own_process, print_header, print_row, read
from benchmarks.peers import FASTTEXT_SETTINGS, fit_fasttext, fit_scikit

WARM_UP = 2000
REGEX = "fastText, texts spaced by a regex"


def peer(name: str, folder: Path) -> tuple[float, float, float]:
    """Seconds to fit, texts predicted a second, and accuracy."""
    train, (texts, labels) = read(folder, "train"), read(folder, "test")
    if name == "scikit-learn":
        predict, seconds = fit_scikit(*train)
    else:
        predict, seconds = fit_fasttext(*train, *FASTTEXT_SETTINGS[folder.name], regex=name == REGEX)
    return (
        seconds,
        len(texts) / best_seconds(lambda: predict(texts), 1 if name == "scikit-learn" else 3),
        accuracy(predict(texts), labels),
    )


def linear(folder: Path) -> tuple[float, float, float]:
    train, (texts, labels) = read(folder, "train"), read(folder, "test")
    estimator = gramnet.TextClassifier("linear")
    seconds = best_seconds(lambda: estimator.fit(*train), 4)
    return (
        seconds,
        len(texts) / best_seconds(lambda: estimator.predict_proba(texts)),
        accuracy(estimator.predict(texts), labels),
    )


def command_seconds(folder: Path, compiled: bool) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [*GRAMNET, "train", "--data", folder, "--model", "linear", "--out", f"{scratch}/run", "--overwrite"]
        env = os.environ | ({} if compiled else {"NUMBA_CACHE_DIR": f"{scratch}/numba"})
        return best_seconds(
            lambda: subprocess.run(command, check=True, capture_output=True, env=env), 2 if compiled else 1
        )


def fresh_rate(run: Path, folder: Path, warm_up: int) -> float:
    """Texts a second on the test split, which the loaded model has not met, after this many training texts."""
    classifier, texts = gramnet.load(run, "cpu"), read(folder, "test")[0]
    known = read(folder, "train")[0]
    gramnet.load(run, "cpu").predict_proba(known[:50])  # another copy loads the compiled kernels
    classifier.predict_proba(known[:: len(known) // warm_up][:warm_up] if warm_up else [])
    return len(texts) / best_seconds(lambda: classifier.predict_proba(texts), 1)


def prediction(run: Path, folder: Path) -> tuple[float, float, float]:
    """The rates as a first call and after a warm-up, each the median of five loads; and ms for one short text."""
    first, later = (statistics.median(fresh_rate(run, folder, count) for _ in range(5)) for count in (0, WARM_UP))
    classifier, texts = gramnet.load(run), read(folder, "test")[0][:500]
    one = statistics.median(best_seconds(lambda t=t: classifier.predict([t[:200]]), 1) for t in texts)
    return first, later, 1000 * one


def main() -> None:
    parser = arguments(__doc__, "ag_news_half,imdb,banking77")
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/speed"), help="holds DATA-MODEL runs; missing ones are trained"
    )
    options, fasttext, others = parser.parse_args(), {}, {}
    print_header("data", "fit of", "seconds", "gramnet is faster by", "accuracy")
    for name in options.sets:
        folder = options.data / name
        fasttext[name] = min(in_own_process(peer, "fastText", folder) for _ in range(2))
        found = {
            "`linear`": in_own_process(linear, folder),
            "fastText": fasttext[name],
            REGEX: in_own_process(peer, REGEX, folder),
            "scikit-learn": in_own_process(peer, "scikit-learn", folder),
        }
        others[name] = {other: found[other] for other in (REGEX, "scikit-learn")}
        for model, (seconds, _, score) in found.items():
            print_row(
                [
                    name,
                    model,
                    f"{seconds:.2f}",
                    "" if "`" in model else f"{seconds / found['`linear`'][0]:.1f}x",
                    f"{score:.2%}",
                ]
            )
        print_row([name, "the whole `gramnet train` command", f"{command_seconds(folder, True):.2f}", "", ""])
    print_row(
        [
            options.sets[0],
            "the first command ever, which compiles",
            f"{command_seconds(options.data / options.sets[0], False):.1f}",
            "",
            "",
        ]
    )
    print_header("data", "model", "texts/s", "x fastText", "first call, texts/s", "x fastText", "one text, ms")
    for name in options.sets:
        print_row([name, "fastText", fasttext[name][1], "", "", "", ""])
        for other, (_, rate, _) in others[name].items():
            print_row([name, other, rate, f"{rate / fasttext[name][1]:.2f}", "", "", ""])
        for model in ("linear", "word_cnn", "blend"):
            if not (run := options.runs / f"{name}-{model}").exists():
                gramnet.train(data=options.data / name, model=model, out=run)
            first, later, one = in_own_process(prediction, run, options.data / name)
            print_row(
                [
                    name,
                    f"`{model}`",
                    later,
                    f"{later / fasttext[name][1]:.2f}",
                    first,
                    f"{first / fasttext[name][1]:.2f}",
                    f"{one:.2f}",
                ]
            )


if __name__ == "__main__":
    main()
