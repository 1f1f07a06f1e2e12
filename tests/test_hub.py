"""The real `datasets` code, on local Parquet copies with each benchmark's schema."""

import http.server
import io
import tarfile
import threading
from dataclasses import replace
from pathlib import Path

import datasets
import pytest

import gramnet
from gramnet.data import hub
from gramnet.evaluation import published
from tests.conftest import make_rows

NAMES = ["zebra", "apple", "mango"]
SCHEMAS = {
    "ag_news": ["text", "label"],
    "dbpedia": ["title", "content", "label"],
    "yelp_polarity": ["text", "label"],
    "yelp_full": ["text", "label"],
    "amazon_polarity": ["title", "content", "label"],
    "yahoo_answers": ["question_title", "question_content", "best_answer", "topic"],
    "sogou_news": ["title", "content", "label"],
    "imdb": ["text", "label"],
    "sst2": ["sentence", "label"],
    "sms_spam": ["sms", "label"],
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def split(columns, count, seed, labelled=True):
    *texts, label = columns
    rows = sorted(make_rows(count, seed), key=lambda row: row["label"])
    table = {name: [row["text"] if name == texts[-1] else "a\\nb" for row in rows] for name in texts}
    table[label] = [NAMES.index(row["label"]) if labelled else -1 for row in rows]
    features = dict.fromkeys(texts, datasets.Value("string")) | {label: datasets.ClassLabel(names=NAMES)}
    return datasets.Dataset.from_dict(table, datasets.Features(features))


def local_copy(name, folder, monkeypatch, **changes):
    sizes = {"sms_spam": {}, "sst2": {"validation": 30, "test": 40}, "imdb": {"test": 30, "unsupervised": 40}}.get(
        name, {"test": 30}
    )
    for seed, (part, count) in enumerate(({"train": 300} | sizes).items()):
        split(SCHEMAS[name], count, seed, labelled=count != 40).to_parquet(folder / f"{part}.parquet")
    monkeypatch.setitem(hub.BENCHMARKS, name, replace(hub.BENCHMARKS[name], location=str(folder), **changes))


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_benchmark_trains_and_evaluates(name, tmp_path, monkeypatch):
    local_copy(name, tmp_path / "copy", monkeypatch)
    classifier = gramnet.train(data=name, model="linear")
    result = gramnet.evaluate(classifier)
    assert classifier.labels == sorted(NAMES) and result.examples == 30 and result.accuracy > 0.9
    assert classifier.layout.escaped_newlines == name.startswith(("yelp", "yahoo", "sogou", "amazon"))
    assert not result.published


def test_a_whole_benchmark_is_shown_beside_the_papers(tmp_path, monkeypatch, cli):
    local_copy("ag_news", tmp_path / "copy", monkeypatch, train_rows=300, test_rows=30)
    monkeypatch.setitem(published.SIZES, "ag_news", (300, 30))
    assert "15.65%" in cli("train", "--data", "ag_news", "--model", "linear", "--out", "run").out
    assert gramnet.evaluate("run").published["ngrams TFIDF"] == 0.0764
    assert not gramnet.evaluate(gramnet.train(None, ["data.max_rows=100"], data="ag_news", model="linear")).published


def test_any_repository_and_dataset_objects(tmp_path):
    split(["text", "label"], 90, 0).to_parquet(tmp_path / "set" / "train.parquet")
    classifier = gramnet.train(data=f"hf:{tmp_path / 'set'}", model="linear")
    mixed = datasets.concatenate_datasets(
        [split(["text", "label"], 30, 1), split(["text", "label"], 12, 2, labelled=False)]
    )
    result = gramnet.evaluate(classifier, mixed.shuffle(seed=0))
    assert (result.examples, result.unlabelled, result.labels) == (30, 12, sorted(NAMES))


def test_a_repositorys_only_split_is_train():
    only = datasets.DatasetDict(full=split(["text", "label"], 90, 0))
    assert gramnet.evaluate(gramnet.train(data=only, model="linear")).examples == 9


@pytest.fixture
def unreliable_server():
    """Serves amazon.tgz on the loopback, and breaks the first transfer off."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(content := Path("amazon.tgz").read_bytes())
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if len(asked) > 1 else content[:100])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/amazon.tgz"
        server.shutdown()
    assert len(asked) == 2


def test_amazon_full_comes_from_its_archive(tmp_path, monkeypatch, unreliable_server):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with tarfile.open(tmp_path / "amazon.tgz", "w:gz") as archive:
        for name, count in (("csv/train.csv", 90), ("csv/test.csv", 30), ("../outside.txt", 1)):
            lines = "".join(
                f'"{NAMES.index(row["label"]) + 1}","a title","{row["text"]}"\n' for row in make_rows(count, count)
            )
            member = tarfile.TarInfo(name)
            member.size = len(lines)
            archive.addfile(member, io.BytesIO(lines.encode()))
    monkeypatch.setitem(
        hub.BENCHMARKS,
        "amazon_full",
        replace(hub.BENCHMARKS["amazon_full"], location=unreliable_server),
    )
    result = gramnet.evaluate(gramnet.train(data="amazon_full", model="linear"))
    assert (result.examples, result.labels) == (30, ["1", "2", "3"]) and not list(tmp_path.rglob("outside.txt"))


def test_the_hubs_client_decides_and_its_error_says_how_to_pass_files(monkeypatch, cli):
    def unreachable(name, subset):
        raise ConnectionError(f"Couldn't reach '{name}' on the Hub")

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)  # a request of gramnet's own would fail the test
    monkeypatch.setattr(datasets, "load_dataset", unreachable)
    error = cli("train", "--data", "ag_news", status=2).err
    assert "Couldn't reach 'fancyzhx/ag_news'" in error and "train.* and test.*" in error
