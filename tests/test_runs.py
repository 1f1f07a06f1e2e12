"""Run folders, the command line, and what happens when things go wrong."""

import errno
import io
import json
import math
import os
import sys
from pathlib import Path

import numpy as np
import polars
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gramnet
from gramnet.runs.folder import RunFolder
from gramnet.runtime import ragged
from gramnet.text import cache
from gramnet.training.neural.module import TextModule
from tests.conftest import SMALL, TOPICS, config_for, make_rows, model_of, python, scalars, write_rows


def test_a_run_holds_its_resolved_config_and_its_logs(data):
    folder = gramnet.train({"model": SMALL["word_cnn"]}, data=data).run
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert folder == Path("runs/rows-word_cnn") and config["data"]["source"] == str(data)
    assert None not in [config["training"][key] for key in ("epochs", "batch_size", "learning_rate", "refit")]
    events = EventAccumulator(str(folder)).Reload()
    wanted = {
        "train/loss",
        "train/learning_rate",
        "train/texts_per_second",
        "validation/accuracy",
        "validation/macro_f1",
    }
    assert wanted <= set(events.Tags()["scalars"]) and events.PluginTagToContent("hparams")
    assert events.Images("test/confusion")[0].encoded_image_string.startswith(b"\x89PNG")


def test_a_run_never_overwrites_another_unasked(cli, data):
    words = ["train", "--data", data, "--model", "linear", "--out"]
    cli(*words, "run")
    before = model_of("run")
    Path("run/notes.txt").write_text("mine")
    assert "--overwrite" in cli(*words, "run", "model.c=3", status=2).err
    assert "not a run's" in cli(*words, ".", "--overwrite", status=2).err
    cli(*words, "run", "--overwrite", "model.min_df=9999", status=2)
    assert model_of("run") == before
    cli(*words, "run", "--overwrite", "model.c=3")
    assert model_of("run") != before and Path("run/notes.txt").exists()
    with RunFolder(Path("run")).lock:
        assert "Another run is using" in cli(*words, "run", "--overwrite", status=2).err


@pytest.mark.parametrize(
    ("given", "header"),
    [
        ("late parcel\n\nrefund\n", "text,prediction"),
        ("text\nlate parcel\n\nrefund\n\n", "text,prediction"),
        ("id\ttext\n1\tlate parcel\n2\t\n3\trefund\n", "id\ttext\tprediction"),
    ],
)
def test_predict_reads_standard_input(given, header, trained, cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
    lines = cli("predict", trained("linear").run, "-").out.splitlines()
    assert lines[0].startswith(header) and len(lines) == 4 and "zebra" in lines[1] and "apple" in lines[3]


def test_predict_keeps_types_and_loses_nothing_on_bad_input(trained, cli):
    folder = trained("linear").run
    rows = polars.DataFrame({"id": [None, 7], "body": ["late parcel", "refund"], "prediction": [0.5, 1.5]})
    rows.write_parquet("in.parquet")
    cli("predict", folder, "in.parquet", "data.text=body", "--out", "out.parquet")
    found = polars.read_parquet("out.parquet")
    assert found["prediction"].to_list() == ["zebra", "apple"] and found[:, :3].rows() == rows.rows()
    cli("predict", folder, "in.parquet", "--out", "out.parquet", status=2)
    assert polars.read_parquet("out.parquet").equals(found)


@pytest.mark.parametrize("more", ["", '{"text": "a\tb"}\n', '{"prediction": 1}\n'])
def test_predict_keeps_json_rows_valid(more, trained, cli):
    given = ' {"text": "late\u2028parcel", "n": {"a": 1.50 } } \n\n{ }\n' + more
    Path("in.jsonl").write_text(given, "utf-8")
    rows = list(map(json.loads, cli("predict", trained("linear").run, "in.jsonl").out.splitlines()))
    assert len(rows) == 2 + bool(more) and all(row["prediction"] in TOPICS for row in rows)
    assert rows[0]["text"] == "late\u2028parcel" and rows[0]["n"] == {"a": 1.5} and rows[0]["prediction"] == "zebra"


def test_a_key_that_only_the_last_row_has_gets_a_column(trained, cli):
    Path("in.jsonl").write_text('{"text": "late"}\n{"text": "refund", "id": 2}\n')
    cli("predict", trained("linear").run, "in.jsonl", "--out", "out.csv")
    assert polars.read_csv("out.csv")["id"].to_list() == [None, 2]


def test_early_stopping_keeps_the_best_epoch():
    wrong = [row | {"label": list(TOPICS)[(i + (i % 5 == 0)) % 3]} for i, row in enumerate(make_rows(60, seed=1))]
    folder = gramnet.train(
        config_for("word_cnn", epochs=40, patience=2), data={"train": make_rows(), "validation": wrong, "test": wrong}
    ).run
    losses, accuracies = scalars(folder, "validation/loss"), scalars(folder, "validation/accuracy")
    assert len(losses) == np.argmin(losses) + 3 < 40
    assert gramnet.evaluate(folder).accuracy == pytest.approx(accuracies[np.argmin(losses)], abs=1e-6)


def test_the_character_cnn_learns_on_five_seeds_of_five(data):
    config = {"model": {"name": "char_cnn", "filters": 32, "hidden": [64]}, "training": {"epochs": 8}}
    accuracies = [
        gramnet.evaluate(gramnet.train(config, [f"training.seed={seed}"], data=data), data).accuracy
        for seed in range(5)
    ]
    assert min(accuracies) > 0.8  # two classes that stay merged give 0.7


def test_a_nan_loss_names_the_step_and_saves_no_model(cli, data, monkeypatch):
    steps, loss = iter(range(1, 1000)), TextModule.loss
    monkeypatch.setattr(TextModule, "loss", lambda *given: loss(*given) * (math.nan if next(steps) == 17 else 1))
    Path("config.yaml").write_text(json.dumps(config_for("word_cnn")))
    assert "at step 17." in cli("train", "config.yaml", "--data", data, "--out", "run", status=1).err
    weights = torch.load("run/checkpoint/train.pt", weights_only=True)["state_dict"]
    assert not Path("run/model").exists() and all(value.isfinite().all() for value in weights.values())


@pytest.mark.parametrize("rate", [1e12, 1e25])
def test_diverging_on_the_last_step_is_no_crash(rate, data):
    config = config_for("mean_vectors", epochs=1, batch_size=256, learning_rate=rate, vector_learning_rate=rate)
    if rate > 1e20:
        with pytest.raises(gramnet.TrainingError, match="at step 1"):
            gramnet.train(config, data=data)
    else:
        assert np.isfinite(gramnet.train(config, data=data).predict_proba("late")).all()


def test_python_and_the_command_see_a_text_alike(cli, data):
    classifier = gramnet.train(config_for("char_cnn", epochs=1), ["data.escaped_newlines=true"], data=data)
    text = "  my\\nparcel\r\nis cafe\u0301 "
    confidence = float(cli("predict", classifier.run, "--text", text).out.rpartition(",")[2])
    assert classifier.predict_proba(text).max() == pytest.approx(confidence, abs=1e-6)
    np.testing.assert_array_equal(*map(classifier.predict_proba, (text, "my\nparcel\nis caf\u00e9")))


def test_compare_refuses_configs_whose_rows_would_differ(cli, data):
    Path("weighted.yaml").write_text("{model: linear, training: {class_weights: balanced}}")
    assert (
        "class_weights of weighted" in cli("compare", "--data", data, "--models", "linear,weighted.yaml", status=2).err
    )


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")])
def test_running_out_of_device_memory_gives_advice(error, data, monkeypatch):
    def full(*arguments):
        raise error

    monkeypatch.setattr(TextModule, "loss", full)
    with pytest.raises(gramnet.TrainingError, match="training.batch_size=16"):
        gramnet.train(config_for("lstm"), data=data)


def test_too_large_a_network_is_refused_before_it_is_built(data):
    with pytest.raises(gramnet.InputError, match="the limit is 1,000,000,000"):
        gramnet.train({"model": {"name": "char_cnn", "filters": 65_000}}, data=data)


@pytest.mark.parametrize("writes", [1, 2])
def test_a_full_disk_never_damages_the_saved_model(writes, trained, monkeypatch):
    trained("linear").save("saved")
    calls = iter(range(1, 10))

    def fsync(descriptor):
        if next(calls) == writes:
            raise OSError(errno.ENOSPC, "No space left on device")

    other = trained("word_cnn")
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        other.save("saved")
    np.testing.assert_array_equal(gramnet.load("saved").predict_proba("late"), trained("linear").predict_proba("late"))


def test_init_from_keeps_old_labels_and_learns_new_ones(trained):
    new = make_rows(120, topics={"kiwi": ["broken", "cracked", "faulty"], "apple": TOPICS["apple"]})
    training = {"init_from": trained("word_cnn").run, "epochs": 3, "learning_rate": 5e-3, "batch_size": 8}
    classifier = gramnet.train({"training": training}, data=new + make_rows(12))
    assert classifier.labels == ["apple", "kiwi", "mango", "zebra"]
    assert classifier.predict(["my broken cracked faulty", "the refund invoice card"]) == ["kiwi", "apple"]
    still = gramnet.train({"training": training | {"learning_rate": 1e-9, "vector_learning_rate": 1e-9}}, data=new)
    before, after = (each.scores(gramnet.text.texts.Texts.of(["late parcel"])) for each in (trained("word_cnn"), still))
    np.testing.assert_allclose(after[:, [0, 2, 3]], before, atol=1e-4)
    with pytest.raises(gramnet.InputError, match="its model.name is word_cnn"):
        gramnet.train({"training": training}, data=new, model="lstm")


def test_texts_on_disk_and_the_cache_change_nothing_and_are_never_stale(data, monkeypatch):
    config = config_for("word_cnn", epochs=1, device="cpu")
    plain = model_of(gramnet.train(config, data=data).run)
    monkeypatch.setattr(ragged, "IN_MEMORY_BYTES", 100)
    encoded, encode = [], cache._encode
    monkeypatch.setattr(cache, "_encode", lambda *arguments: encoded.append(arguments[2]) or encode(*arguments))
    assert [model_of(gramnet.train(config, ["data.cache=ids"], data=data).run) for _ in range(2)] == [plain, plain]
    assert encoded.count("ids") == 1
    data.write_text(data.read_text().replace("late", "late late"))
    assert model_of(gramnet.train(config, ["data.cache=ids"], data=data).run) == model_of(
        gramnet.train(config, data=data).run
    )


def test_benchmark_saves_its_table_and_skips_finished_runs(cli, tmp_path):
    source = write_rows(tmp_path / "trec.csv", make_rows(90))
    Path("cnn.yaml").write_text(json.dumps(config_for("word_cnn", epochs=1)))
    words = ["benchmark", "--data", source, "--configs", "linear,cnn.yaml", "--seeds", 2, "--folds", 2]
    first = cli(*words)
    assert "91.20%" in first.out and "not comparable" in first.out and first.err.count("Training ") == 8
    next(Path("runs/benchmark").rglob("metrics.json")).unlink()
    second = cli(*words, "--json")
    assert second.err.count("Training ") == 1 and [row["runs"] for row in json.loads(second.out)["rows"]] == [4, 4]
    assert polars.read_csv("runs/benchmark/results.csv")["config"].to_list() == ["linear", "cnn"]


def test_gramnet_leaves_global_state_alone():
    code = """
import csv, logging, os, random, signal, warnings
import lightning, numba, numpy, scipy.optimize, sklearn.base, torch, torch._dynamo
import tensorboard.plugins.hparams.summary_v2
def state():
    names = None, "lightning.pytorch", "lightning.fabric"
    loggers = [(each.level, list(each.handlers)) for each in map(logging.getLogger, names)]
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    flags = torch.get_num_threads(), torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()
    return loggers, generators, handlers, flags, list(warnings.filters), dict(os.environ), csv.field_size_limit()
before = state()
import gramnet
gramnet.train(None, ["training.epochs=1"], data="sample").predict("late")
print([i for i, pair in enumerate(zip(before, state())) if pair[0] != pair[1]])
"""
    assert python(code) == "[]\n"
