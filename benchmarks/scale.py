"""Memory and time on large files, beside Vowpal Wabbit, and runs that are killed at random moments.

A large file joins two real AG News texts of one class, and adds a new word now and then,
so that its vocabulary keeps growing. It is sorted by label.
"""

import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.common import accuracy, arguments, print_header, print_row, read
from benchmarks.peers import spaced
from gramnet import TextClassifier
from gramnet.training import descent, linear

GRAMNET = [sys.executable, "-m", "gramnet"]
HASHED = ["--model", "linear", "model.hash_bits=22"]


def large_source(data: Path, folder: Path, rows: int) -> Path:
    """About 490 bytes to a row, as in Amazon Polarity, with the real test split."""
    folder.mkdir()
    texts, labels = read(data / "ag_news_half", "train")
    draw = random.Random(0)
    with (folder / "train.csv").open("w", encoding="utf-8") as file:
        file.write("label,text\n")
        for label in (names := sorted(set(labels))):
            own = [text.replace('"', '""') for text, its in zip(texts, labels, strict=True) if its == label]
            pairs = zip(*(draw.choices(own, k=rows // len(names)) for _ in range(2)), strict=True)
            file.writelines(f'{label},"{a} w{int(draw.paretovariate(0.15)) % 10**9} {b}"\n' for a, b in pairs)
    (folder / "test.jsonl.gz").write_bytes((data / "ag_news_half/test.jsonl.gz").read_bytes())
    return folder


def measured(*words: object) -> tuple[float, str]:
    """The seconds and the peak resident memory of a whole command."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - started, f"{usage.ru_maxrss * 1024 / 1e9:.2f}"


def train(name: str, source: Path, run: Path, *words: object) -> None:
    seconds, memory = measured(*GRAMNET, "train", "--data", source, "--out", run, *words)
    metrics = json.loads((run / "metrics.json").read_bytes())
    events = EventAccumulator(str(run)).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if tag.endswith("train/texts_per_second")]
    rate = statistics.median(event.value for event in events.Scalars(tags[0]))
    print_row([name, f"{sum(metrics['rows'].values()):,}", seconds, memory, f"{metrics['test']['accuracy']:.2%}", rate])


def wabbit(source: Path, scratch: Path) -> None:
    """One pass, bigrams, 2^22 buckets a class. Writing the shuffled rows in its own format is not timed."""
    from vowpalwabbit import Workspace

    texts, labels = read(source, "test")
    names, shards = sorted(set(labels)), [(scratch / f"shard{i}").open("w+", encoding="utf-8") for i in range(64)]

    def line(text: str) -> str:
        return "| " + spaced([text])[0].replace(":", "COLON").replace("|", "BAR")

    with (source / "train.csv").open(encoding="utf-8") as file:
        for count, row in enumerate(csv.DictReader(file), 1):
            shards[count % 64].write(f"{names.index(row['label']) + 1} {line(row['text'])}\n")
    with (scratch / "train.vw").open("w", encoding="utf-8") as file:
        for shard in shards:
            shard.seek(0)
            random.Random(0).shuffle(lines := shard.readlines())
            file.writelines(lines)
    options = f"--oaa {len(names)} --ngram 2 -b 24 --quiet -d {scratch}/train.vw -f {scratch}/model.vw"
    seconds, memory = measured(
        sys.executable, "-c", f"import vowpalwabbit; vowpalwabbit.Workspace({options!r}).finish()"
    )
    model = Workspace(f"-i {scratch}/model.vw -t --quiet")
    score = accuracy([names[model.predict(line(text)) - 1] for text in texts], labels)
    print_row(["Vowpal Wabbit, one pass", f"{count:,}", seconds, memory, f"{score:.2%}"])


def streamed_against_whole(data: Path) -> None:
    """Real rows, sorted by label, in blocks of about a fiftieth."""
    print_header("hashed `linear`", "in memory", "streamed")
    for name in ("ag_news_half", "imdb"):
        texts, labels = zip(*sorted(zip(*read(data / name, "train"), strict=True), key=lambda row: row[1]), strict=True)
        test, scores = read(data / name, "test"), []
        for limit in (linear.IN_MEMORY_HASHED_NGRAMS, 0):
            with patch.object(linear, "IN_MEMORY_HASHED_NGRAMS", limit), patch.object(descent, "BLOCK_NGRAMS", 200_000):
                scores.append(TextClassifier({"name": "linear", "hash_bits": 22}).fit(texts, labels).score(*test))
        print_row([name, *(f"{score:.2%}" for score in scores)])


def kills(data: Path, scratch: Path, wanted: int) -> None:
    """Kills the default blend at a random moment after it has loaded torch, resumes it, and compares the models."""
    command = [
        *GRAMNET,
        "train",
        "--data",
        data / "trec",
        "training.checkpoint_seconds=0.1",
        "training.device=cpu",
        "--resume",
        "--out",
    ]
    subprocess.run([*command, scratch / "whole"], check=True, capture_output=True)
    whole, draw, killed, same = (scratch / "whole/model/model.json").read_bytes(), random.Random(0), 0, []
    while killed < wanted:
        run = scratch / f"killed{len(same)}"
        while True:
            with subprocess.Popen([*command, run], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                try:
                    assert process.wait(draw.uniform(2, 6) if killed < wanted else None) == 0
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
                    killed += 1
        same.append((run / "model/model.json").read_bytes() == whole)
    print(f"\n{killed} kills in {len(same)} runs; {sum(same)} ended with exactly the unbroken run's model.")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("cases", nargs="+", choices=("word_cnn", "blend", "hashed", "wabbit", "stream", "kills"))
    parser.add_argument("--rows", type=int, default=3_600_000, help="10,200,000 make 5 GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if "kills" in options.cases:
            kills(options.data, scratch, 20)
        if options.cases != ["kills"]:
            source = large_source(options.data, scratch / "large", options.rows)
            print(f"\nThe file has {(source / 'train.csv').stat().st_size / 1e9:.2f} GB.")
            print_header("command", "rows", "seconds", "peak GB", "accuracy", "texts/s (of a blend's network)")
        if {"word_cnn", "blend"} & set(options.cases):
            small = large_source(options.data, scratch / "few", 60_000)
            train(
                "train `word_cnn`",
                small,
                scratch / "few-run",
                "--model",
                "word_cnn",
                "training.epochs=1",
                "training.refit=false",
            )
        for model in ("word_cnn", "blend"):
            if model in options.cases:
                train(f"train `{model}`", source, scratch / model, "--model", model)
        if "hashed" in options.cases:
            train("train hashed `linear`", source, scratch / "hashed", *HASHED)
        if "wabbit" in options.cases:
            wabbit(source, scratch)
        if "hashed" in options.cases:
            streamed_against_whole(options.data)
        if "stream" in options.cases:
            measured(
                *GRAMNET,
                "train",
                "--data",
                options.data / "ag_news_half",
                "--out",
                scratch / "small",
                "--model",
                "linear",
            )
            for rows, folder in (
                (options.rows // 10, large_source(options.data, scratch / "tenth", options.rows // 10)),
                (options.rows, source),
            ):
                file = folder / "train.csv"
                print_row(["predict", f"{rows:,}", *measured(*GRAMNET, "predict", scratch / "small", file), ""])
                print_row(
                    ["evaluate", f"{rows:,}", *measured(*GRAMNET, "evaluate", scratch / "small", "--data", file), ""]
                )


if __name__ == "__main__":
    main()
