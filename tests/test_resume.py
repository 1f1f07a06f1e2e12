"""Stopping a run, and going on with it."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gramnet
from gramnet.config import load_config
from gramnet.runs.run import run
from gramnet.training.linear import descent
from gramnet.training.linear import fit as linear
from gramnet.training.progress import Progress
from tests.conftest import TOPICS, config_for, make_rows, model_of


class Crash(Progress):
    """Ends training with no chance to save, at its nth report."""

    def __init__(self, reports):
        super().__init__()
        self.left = reports

    def update(self, *arguments):
        self.left -= 1
        if not self.left:
            raise ZeroDivisionError


def crash_and_resume(config, crashes):
    config = load_config(config, {"training.checkpoint_seconds": 0, "training.device": "cpu"})
    gramnet.train(config, out="whole")
    for reports in crashes:
        with pytest.raises(ZeroDivisionError):
            run(config, "broken", True, False, Crash(reports))
    gramnet.train(out="broken", resume=True)
    assert model_of("broken") == model_of("whole")


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        ("word_cnn", "adadelta"),
        ("lstm", "sgd"),
        ("char_cnn", "adamw"),
        ("blend", "adamw"),
        ("transformer", "adamw"),
        ("hybrid", "adamw"),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(model, optimizer, data):
    config = config_for(model, epochs=3, batch_size=32, optimizer=optimizer, refit=True, monitor="accuracy")
    crash_and_resume(config | {"data": {"source": data}}, [4, 9, 9])


def test_a_resume_within_accumulated_steps(data):
    config = config_for("word_cnn", epochs=3, batch_size=8, accumulate=4, clip_norm=0.5)
    crash_and_resume(config | {"data": {"source": data}}, [2, 7, 5])


def test_a_streamed_linear_fit_resumes_at_its_block(data, monkeypatch):
    monkeypatch.setattr(linear, "IN_MEMORY_HASHED_NGRAMS", 0)
    monkeypatch.setattr(descent, "BLOCK_NGRAMS", 1000)
    crash_and_resume({"model": {"name": "linear", "hash_bits": 12}, "data": {"source": data}}, [3, 5, 4])


@pytest.mark.parametrize("schedule", ["constant", "linear"])
def test_four_epochs_equal_two_and_two_more(schedule, data):
    config = config_for("word_cnn", epochs=4, schedule=schedule, refit=True, device="cpu")
    gramnet.train(config, data=data, out="whole")
    gramnet.train(config, ["training.epochs=2"], data=data, out="parts")
    gramnet.train(None, ["training.epochs=4"], out="parts", resume=True)
    assert model_of("parts") == model_of("whole")


def test_resume_refuses_changes_and_names_them(cli, data):
    cli("train", "--data", data, "--model", "linear", "--out", "run")
    assert "model.c was 1.0 and is now 2.0" in cli("train", "--resume", "--out", "run", "model.c=2", status=2).err
    data.write_text(data.read_text() + "one more parcel,zebra\n" * 3)
    assert "rows changed" in cli("train", "--resume", "--out", "run", status=2).err
    shutil.rmtree("run/checkpoint")
    assert "has no checkpoint" in cli("train", "--resume", "--out", "run", status=2).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_run_that_resumes(number, data):
    config = config_for("word_cnn", epochs=12, patience=12, batch_size=8, device="cpu")
    Path("config.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "gramnet", "train", "config.yaml", "--data", data, "--out", "broken"]
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not Path("broken/checkpoint/train.pt").exists():
            time.sleep(0.005)
        process.send_signal(number)
        error = process.communicate()[1]
    assert number == signal.SIGKILL or (process.returncode == 130 and "--resume" in error and "Traceback" not in error)
    gramnet.train(out="broken", resume=True)
    assert model_of("broken") == model_of(gramnet.train(config, data=data).run)


def test_resuming_with_more_patience_equals_a_run_that_had_it():
    wrong = [row | {"label": list(TOPICS)[(i + (i % 3 == 0)) % 3]} for i, row in enumerate(make_rows(60, seed=1))]
    data, config = {"train": make_rows(), "validation": wrong}, config_for("word_cnn", refit=True, device="cpu")
    config["training"] |= {"epochs": 12, "monitor": "loss"}
    gramnet.train(config, ["training.patience=12"], data=data, out="whole")
    gramnet.train(config, ["training.patience=1"], data=data, out="parts")
    before = json.loads(Path("parts/metrics.json").read_bytes())["training_seconds"]
    gramnet.train(config, ["training.patience=12"], data=data, out="parts", resume=True)
    assert model_of("parts") == model_of("whole")
    gramnet.train(config, ["training.patience=12"], data=data, out="parts", resume=True)
    assert json.loads(Path("parts/metrics.json").read_bytes())["training_seconds"] > before


def test_a_model_that_is_being_replaced_says_so(data):
    gramnet.train(data=data, model="linear", out="run")
    with pytest.raises(ZeroDivisionError):
        run(load_config(config_for("word_cnn"), data=data), "run", False, True, Crash(1))
    assert "the model from before" in gramnet.evaluate("run").notes[0]
    assert not gramnet.evaluate(gramnet.train(out="run", resume=True)).notes
