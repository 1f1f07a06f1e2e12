import csv
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gramnet
from gramnet.cli import main
from gramnet.config import load_config
from tests.encoders import tiny_encoder

# Every kernel runs with bounds checks, here and in child processes. Numba's cache does not tell the two forms apart.
assert "numba" not in sys.modules
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(Path(__file__).parent / "__pycache__/checked")}

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

TOPICS = {
    "zebra": ["parcel", "late", "courier", "delivery", "tracking"],
    "apple": ["refund", "invoice", "charge", "payment", "card"],
    "mango": ["password", "login", "account", "locked", "reset"],
}
FILLER = ["the", "my", "please", "help", "today", "again", "is", "was", "very", "thanks", "we", "still"]
SMALL = {
    "word_cnn": {"name": "word_cnn", "dim": 16, "filters": 8, "hidden": [16], "dropout": 0.1},
    "char_cnn": {
        "name": "char_cnn",
        "filters": 32,
        "hidden": [32],
        "length": 160,
        "pooling": [2, 2, 1, 1, 1, 3],
        "kernel_sizes": [5, 3, 1, 1, 1, 3],
    },
    "lstm": {"name": "lstm", "dim": 16, "units": 16, "bidirectional": True, "dropout": 0.1},
    "mean_vectors": {"name": "mean_vectors", "dim": 16},
    "linear": {"name": "linear"},
    "dv_ngram": {"name": "dv_ngram", "dim": 16, "ngrams": 1, "passes": 20},
}
SMALL["blend"] = {"name": "blend", "members": [SMALL["word_cnn"], {"name": "linear", "char_ngrams": [3, 4]}]}
WORDS = [*FILLER, *(word for words in TOPICS.values() for word in words), "hello", "there", "friend"]
_SCRATCH = tempfile.TemporaryDirectory()
ENCODER = tiny_encoder(Path(_SCRATCH.name, "tiny"), WORDS)
SMALL["transformer"] = {"name": "transformer", "encoder": ENCODER}
SMALL["hybrid"] = {"name": "hybrid", "encoder": ENCODER, "members": ["linear"]}


def make_rows(count=240, seed=0, topics=TOPICS):
    draw = random.Random(seed)
    rows = []
    for i in range(count):
        label = list(topics)[i % len(topics)]
        words = draw.choices(topics[label], k=3) + draw.choices(FILLER, k=draw.randint(2, 4))
        draw.shuffle(words)
        rows.append({"text": " ".join(words), "label": label})
    return rows


def write_rows(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            writer.writerows(rows)
    return path


def config_for(model, **training):
    rate = 1e-3 if model in ("char_cnn", "transformer") else 1e-2
    return {
        "model": SMALL[model],
        "training": {"epochs": 6, "batch_size": 16, "learning_rate": rate, "refit": False} | training,
    }


def model_of(folder):
    """The manifest names its weights by their digest, so equal manifests mean equal weights."""
    return (Path(folder) / "model/model.json").read_bytes()


def read_rows(source, *words, notes=None):
    """Each labelled row's text, and its label or labels."""
    from gramnet.data.rows import read_corpus
    from gramnet.data.sources import open_source

    note = (notes if notes is not None else []).append
    corpus = read_corpus(open_source(load_config(None, words, data=source).data, note), note)
    rows, names = corpus.rows, corpus.labels
    labels = [sorted(names[i] for i in row.nonzero()[0]) if rows.multilabel else names[row] for row in rows.targets]
    return list(zip(rows.texts, labels, strict=True))


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def scalars(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def python(code, *arguments, **env):
    """Standard output of a new interpreter."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, env=os.environ | env
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def pytest_addoption(parser):
    parser.addoption("--precision", choices=("fp32", "bf16"), help="what training.precision=auto comes to")


def pytest_configure(config):
    if precision := config.getoption("--precision"):
        from gramnet.runtime import devices

        chosen = devices.uses_bf16
        devices.uses_bf16 = lambda asked, device: chosen(precision if asked == "auto" else asked, device)
    config.addinivalue_line("markers", "cuda: needs an NVIDIA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in its own folder, and fails if it reaches past this machine."""
    monkeypatch.chdir(tmp_path)
    look_up = socket.getaddrinfo

    def local_only(host, *arguments, **more):
        if host not in ("127.0.0.1", "localhost", "::1"):
            pytest.fail(f"a network request to {host}")
        return look_up(host, *arguments, **more)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "rows.csv", make_rows())


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small classifier of the named model, trained once. Its data is deleted afterwards."""
    made = {}

    def get(model):
        if model not in made:
            folder = tmp_path_factory.mktemp(model)
            rows = write_rows(folder / "rows.csv", make_rows(360))
            made[model] = gramnet.train(config_for(model), data=rows, out=folder / "run")
            rows.unlink()
        return made[model]

    return get


@pytest.fixture
def cli(capfd):
    """Runs a command in this process, checks its exit status, and returns what it printed."""

    def run(*words, status=0):
        capfd.readouterr()
        code = main([str(word) for word in words])
        printed = capfd.readouterr()
        assert code == status, printed.err
        return printed

    return run
