"""Thousands of classes, with the default settings: accuracy, time and peak memory of the whole command.

Each class has six rows and three made-up keywords. A long row is an AG News text with the class's keywords put in it.
A short row is those keywords among five words of such a text.
"""

import csv
import json
import random
import string
import tempfile
from pathlib import Path

from benchmarks.common import GRAMNET, arguments, measured, print_header, print_row, read

ROWS = 6


def write(path: Path, texts: list[str], classes: int, words: int | None) -> Path:
    draw = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for number in range(classes):
            keywords = ["".join(draw.choices(string.ascii_lowercase, k=7)) for _ in range(3)]
            for text in draw.sample(texts, ROWS):
                row = text.split()[:words]
                for keyword in keywords:
                    row.insert(draw.randint(0, len(row)), keyword)
                writer.writerow([" ".join(row), f"class{number}"])
    return path


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", default="linear,blend", type=lambda names: names.split(","))
    options = parser.parse_args()
    texts = read(options.data / "ag_news_half", "train")[0]
    print_header("classes", "rows", "model", "accuracy", "seconds", "peak GB", "model, MB")
    with tempfile.TemporaryDirectory() as scratch:
        for classes, words in ((2000, None), (9000, 5)):
            source = write(Path(scratch, f"{classes}.csv"), texts, classes, words)
            for model in options.models:
                run = Path(scratch, f"{classes}-{model}")
                seconds, memory = measured(*GRAMNET, "train", "--data", source, "--model", model, "--out", run)
                score = json.loads((run / "metrics.json").read_bytes())["test"]["accuracy"]
                size = sum(path.stat().st_size for path in (run / "model").iterdir()) / 1e6
                rows = f"{classes * ROWS:,} {'short' if words else 'long'}"
                print_row([f"{classes:,}", rows, f"`{model}`", f"{score:.1%}", seconds, f"{memory:.2f}", size])


if __name__ == "__main__":
    main()
