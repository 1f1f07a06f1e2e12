"""A blend's early exits, and which members it keeps."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramnet
from gramnet.config import load_config
from gramnet.data.rows import Rows
from gramnet.evaluation.calibration import blend_weights, label_cuts, regrets
from gramnet.models.blend import BlendModel, margins
from gramnet.text.texts import Texts
from gramnet.training import blend
from gramnet.training.exits import choose_stages
from tests.conftest import SMALL, make_rows

MEMBERS = [{"name": "linear", "ngrams": 0, "char_ngrams": [2, 4]}, {"name": "linear", "ngrams": 1}]


def simulated(count, seed, multilabel=False, signals=(1.5, 2, 1.5)):
    """Rows, and three members' scores, each of which is the truth under its own noise."""
    draw = np.random.default_rng(seed)
    targets = draw.random((count, 4)) < 0.3 if multilabel else draw.integers(4, size=count)
    truth = 1.5 * targets if multilabel else np.eye(4)[targets]
    scores = [(signal * truth + draw.normal(size=truth.shape)).astype(np.float32) for signal in signals]
    return Rows(Texts.of([""] * count), targets, multilabel=multilabel), scores


def stages_of(rows, scores, tolerance, target=None):
    return choose_stages(
        load_config().model.children, scores, blend_weights(scores, rows, [1, 1, 1]), rows, tolerance, target
    )


def cascade(stages, scores):
    return BlendModel.cascade(SimpleNamespace(stages=stages), lambda i, going: scores[i][going], len(scores[0]))


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("tolerance", [0.002, 0.02])
def test_new_rows_give_up_about_the_tolerance(multilabel, tolerance):
    (rows, scores), (new, fresh) = simulated(4000, 0, multilabel), simulated(20_000, 1, multilabel)
    stages = stages_of(rows, scores, tolerance)
    (early, reached), whole = cascade(stages, fresh), stages[-1].logits(fresh)
    assert list(reached) == [1, 2, 0] and len(new) == reached[1] > reached[2] > reached[0] > 0
    assert tolerance / 3 < regrets(early, whole, stages[0].cuts).mean() < tolerance * 1.6
    if multilabel:
        np.testing.assert_array_equal(stages[0].cuts, label_cuts(stages[-1].logits(scores), rows.targets))
    else:
        assert (whole.argmax(1) == new.targets).mean() - (early.argmax(1) == new.targets).mean() < tolerance * 1.6


def test_each_exit_is_calibrated():
    (rows, scores), (new, fresh) = simulated(4000, 0), simulated(20_000, 1)
    for stage in stages_of(rows, scores, 0.01):
        odds = np.exp(stage.logits(fresh))
        assert abs((odds.max(1) / odds.sum(1)).mean() - (odds.argmax(1) == new.targets).mean()) < 0.015


def test_no_tolerance_or_few_rows_give_no_exit_and_a_target_lets_only_clear_cases_stop():
    assert len(stages_of(*simulated(4000, 0), 0)) == len(stages_of(*simulated(50, 0), 0.001)) == 1
    loose, careful = (stages_of(*simulated(4000, 0), 0.02, target) for target in (None, 0.999))
    assert loose[0].margin < np.log(999) < careful[0].margin


@given(st.lists(st.lists(st.integers(-9, 9), min_size=3, max_size=3), min_size=1, max_size=5))
def test_a_margin_is_the_lead_over_the_runner_up(rows):
    assert margins(np.array(rows, np.float32), None).tolist() == [sorted(row)[2] - sorted(row)[1] for row in rows]


def test_a_member_that_adds_nothing_is_dropped():
    settings, notes = load_config().model, []
    assert blend._useful(settings, *simulated(4000, 0)[::-1], notes.append)[0] == [0, 1, 2] and not notes
    assert blend._useful(settings, *simulated(4000, 0, signals=(0, 2, 1))[::-1], notes.append)[0] == [1, 2]
    assert "Member 0 (word_cnn) adds nothing" in notes[0]


@pytest.mark.parametrize("multilabel", [False, True])
def test_exits_are_saved_and_reported_and_ignore_batch_mates(multilabel, cli, monkeypatch):
    pairs = zip(make_rows(900), random.Random(0).sample(make_rows(900, seed=1), 900), strict=True)
    rows = [a | {"text": f"{a['text']} {b['text'][: i % 90]}"} for i, (a, b) in enumerate(pairs)]
    rows = (
        [row | {"label": [row["label"], *["late"] * (i % 3 == 0 == i % 2)]} for i, row in enumerate(rows)]
        if multilabel
        else rows
    )
    monkeypatch.setattr(blend, "LEAST_GAIN", -1)
    trained = gramnet.train({"model": {"members": MEMBERS, "exit_tolerance": 0.005}}, data=rows)
    texts, reached = [row["text"] for row in rows[:20]] + ["", "late refund", "zzz"], Counter()
    together = trained.calibrated(trained.scores(Texts.of(texts), reached))
    assert len(texts) == reached["1-linear"] > reached["0-linear"] > 0
    np.testing.assert_array_equal(together, np.concatenate([trained.predict_proba(text) for text in texts]))
    shares = json.loads(cli("evaluate", trained.run, "--json").out)["reached"]
    assert shares["1-linear"] == 1 > shares["0-linear"] and "texts that reach" in cli("evaluate", trained.run).out


def test_a_member_has_training_settings_of_its_own(data):
    members = [SMALL["mean_vectors"] | {"training": {"epochs": 1, "refit": False}}, SMALL["mean_vectors"]]
    run = gramnet.train({"model": {"members": members}, "training": {"epochs": 2}}, data=data).run
    names = ["0-mean_vectors.train.pt", "1-mean_vectors.refit.pt", "1-mean_vectors.train.pt"]
    assert sorted(path.name for path in run.glob("checkpoint/*.pt")) == names
    assert gramnet.train(out=run, resume=True).model.settings.members[0].training == {"epochs": 1, "refit": False}
    for word, message in (
        ("epoch=3", "'model.members.0.training.epochs'"),
        ("devices=2", "set training.devices"),
        ("class_weights=balanced", "whole run"),
    ):
        with pytest.raises(gramnet.InputError, match=message):
            load_config(None, [f"model.members.0.training.{word}"])


def test_large_data_gets_a_leaner_network_with_no_refit_and_small_data_a_hint(data, monkeypatch, caplog):
    small = gramnet.train(None, ["training.epochs=1"], data=data)
    assert "--model hybrid is likely to do better" in caplog.text and list(small.run.glob("checkpoint/*refit.pt"))
    for module in ("config.blends", "runs.plan", "training.blend"):
        monkeypatch.setattr(f"gramnet.{module}.MANY_ROWS", 100)
    monkeypatch.setattr("gramnet.config.blends.FEW_ROWS", 100)
    large = gramnet.train(None, ["training.epochs=1"], data=data)
    assert caplog.text.count("--model hybrid") == 1 and not list(large.run.glob("checkpoint/*refit.pt"))
    assert large.model.settings.members[0].dim < small.model.settings.members[0].dim
    assert load_config(None, ["model.members.0.dim=300"]).model.resolved(10**5).members[0].filters == 100
