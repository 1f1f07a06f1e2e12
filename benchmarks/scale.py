"""Memory and time on large files, beside Vowpal Wabbit.

A large file joins two real AG News texts of one class, and adds a new word now and then,
so that its vocabulary keeps growing. It is sorted by label.
"""

import csv
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pyarrow.csv
import pyarrow.parquet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gramnet
from benchmarks.common import GRAMNET, accuracy, arguments, best_seconds, measured, print_header, print_row, read
from benchmarks.peers import spaced
from gramnet.training.linear import descent
from gramnet.training.linear import fit as linear

HASHED = ["--model", "linear", "model.hash_bits=22"]
TRAINING = "command", "rows", "seconds", "peak GB", "accuracy", "the network's texts/s"


def large_source(data: Path, folder: Path, rows: int) -> Path:
    """About 490 bytes to a row, as in Amazon Polarity, with the real test split."""
    folder = folder / str(rows)
    if folder.exists():
        return folder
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


def train(name: str, source: Path, *words: object) -> None:
    with tempfile.TemporaryDirectory() as run:
        seconds, memory = measured(*GRAMNET, "train", "--data", source, "--out", run, *words)
        score = json.loads(Path(run, "metrics.json").read_bytes())["test"]["accuracy"]
        events = EventAccumulator(run).Reload()
        tags = [tag.removesuffix("loss") for tag in events.Tags()["scalars"] if tag.endswith("train/loss")]
        rate = statistics.median(each.value for each in events.Scalars(f"{tags[0]}texts_per_second")) if tags else ""
    print_row([name, f"{int(source.name):,}", seconds, f"{memory:.2f}", f"{score:.2%}", rate])


def wabbit(source: Path, scratch: Path) -> None:
    """One pass, bigrams, 2^22 buckets a class. Writing the shuffled rows in its own format is not timed."""
    from vowpalwabbit import Workspace

    texts, labels = read(source, "test")
    names, shards = sorted(set(labels)), [(scratch / f"shard{i}").open("w+", encoding="utf-8") for i in range(64)]

    def line(text: str) -> str:
        return "| " + spaced([text])[0].replace(":", "COLON").replace("|", "BAR")

    with (source / "train.csv").open(encoding="utf-8") as file:
        for count, row in enumerate(csv.DictReader(file)):
            shards[count % 64].write(f"{names.index(row['label']) + 1} {line(row['text'])}\n")
    with (scratch / "train.vw").open("w", encoding="utf-8") as file:
        for shard in shards:
            shard.seek(0)
            random.Random(0).shuffle(lines := shard.readlines())
            file.writelines(lines)
    options = f"--oaa {len(names)} --ngram 2 -b 24 --quiet -d {scratch}/train.vw -f {scratch}/model.vw"
    code = f"import vowpalwabbit; vowpalwabbit.Workspace({options!r}).finish()"
    seconds, memory = measured(sys.executable, "-c", code)
    model = Workspace(f"-i {scratch}/model.vw -t --quiet")
    score = accuracy([names[model.predict(line(text)) - 1] for text in texts], labels)
    print_row(["Vowpal Wabbit, one pass", f"{int(source.name):,}", seconds, f"{memory:.2f}", f"{score:.2%}", ""])


def streamed_against_whole(data: Path) -> None:
    """Real rows, sorted by label, in blocks of about a fiftieth."""
    print_header("hashed `linear`", "in memory", "streamed")
    for name in ("ag_news_half", "imdb"):
        texts, labels = zip(*sorted(zip(*read(data / name, "train"), strict=True), key=lambda row: row[1]), strict=True)
        test, scores = read(data / name, "test"), []
        for limit in (linear.IN_MEMORY_HASHED_NGRAMS, 0):
            with patch.object(linear, "IN_MEMORY_HASHED_NGRAMS", limit), patch.object(descent, "BLOCK_NGRAMS", 200_000):
                model = gramnet.TextClassifier({"name": "linear", "hash_bits": 22})
                scores.append(model.fit(texts, labels).score(*test))
        print_row([name, *(f"{score:.2%}" for score in scores)])


def growth(sources: list[Path], run: Path, scratch: Path) -> None:
    """Each command that reads rows, on a tenth of them and on all."""
    print_header("command", *(f"{what} for {int(each.name):,}" for what in ("s", "GB") for each in sources), "growth")
    out = ["--out", scratch / "run", "--overwrite"]
    commands = {
        "`predict`": ["predict", run],
        "`evaluate`": ["evaluate", run, "--data"],
        "`inspect`": ["inspect"],
        "`train` linear": ["train", "--model", "linear", *out, "--data"],
        "`train` hashed linear": ["train", *HASHED, *out, "--data"],
    }
    for name, words in commands.items():
        seconds, memory = zip(*(measured(*GRAMNET, *words, each / "train.csv") for each in sources), strict=True)
        cells = [*(f"{each:.1f}" for each in seconds), *(f"{each:.2f}" for each in memory)]
        print_row([name, *cells, f"{seconds[1] / seconds[0]:.1f}x"])


def command_against_python(source: Path, runs: dict[str, Path], scratch: Path) -> None:
    """The whole command, with its start-up, reading and writing, as a share of `predict_proba`'s rate."""
    table = pyarrow.csv.read_csv(source / "train.csv", parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True))
    pyarrow.parquet.write_table(table, scratch / "rows.parquet")
    with (scratch / "rows.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for batch in table.to_batches() for row in batch.to_pylist())
    files, texts = [source / "train.csv", scratch / "rows.parquet", scratch / "rows.jsonl"], table["text"].to_pylist()
    print_header("model", "Python, texts/s", "`predict` on CSV", "Parquet to CSV", "JSON lines", "Parquet")
    for name, run in runs.items():
        classifier = gramnet.load(run)
        classifier.predict_proba(texts[::20])
        python = best_seconds(lambda classifier=classifier: classifier.predict_proba(texts), 1)
        shares = [python / measured(*GRAMNET, "predict", run, file)[0] for file in files]
        shares += [python / measured(*GRAMNET, "predict", run, files[1], "--out", scratch / "out.parquet")[0]]
        print_row([f"`{name}`", len(texts) / python, *(f"{share:.0%}" for share in shares)])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("cases", nargs="+", choices=("word_cnn", "blend", "hashed", "growth", "predict"))
    parser.add_argument("--rows", type=int, default=3_600_000, help="10,200,000 make 5 GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tenth, whole = (large_source(options.data, scratch, options.rows // part) for part in (10, 1))
        print(f"The file has {(whole / 'train.csv').stat().st_size / 1e9:.2f} GB.")

        def small_run(model: str) -> Path:
            if not (run := scratch / model).exists():
                measured(*GRAMNET, "train", "--data", options.data / "ag_news_half", "--model", model, "--out", run)
            return run

        for case in options.cases:
            if case == "growth":
                growth([tenth, whole], small_run("linear"), scratch)
            elif case == "predict":
                runs = {model: small_run(model) for model in ("linear", "blend")}
                command_against_python(whole, runs, scratch)
            elif case == "hashed":
                print_header(*TRAINING)
                train("hashed `linear`", whole, *HASHED)
                wabbit(whole, scratch)
                streamed_against_whole(options.data)
            else:
                print_header(*TRAINING)
                few = [large_source(options.data, scratch, 60_000)] if case == "word_cnn" else []
                for source in (*few, tenth, whole):
                    train(f"`{case}`", source, "--model", case)


if __name__ == "__main__":
    main()
