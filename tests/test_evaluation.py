import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics

import gramnet
from gramnet.classifier import Classifier
from gramnet.data.rows import Rows
from gramnet.evaluation.calibration import blend_weights, calibrate
from gramnet.evaluation.comparison import paired_interval
from gramnet.evaluation.decision import ALWAYS, certify
from gramnet.evaluation.metrics import Scorecard, wilson_interval
from tests.conftest import TOPICS, config_for, make_rows, write_rows


@given(st.integers(0, 1000), st.integers(2, 200), st.booleans())
def test_scores_added_in_batches_equal_scikit_learns(seed, rows, multilabel):
    random, card = np.random.default_rng(seed), Scorecard(4)
    probabilities = random.dirichlet(np.ones(4), rows)
    truth = random.random((rows, 4)) < 0.4 if multilabel else random.integers(0, 4, rows)
    chosen = probabilities > 0.3 if multilabel else probabilities.argmax(1)
    for part in np.array_split(np.arange(rows), 2):
        card.add(truth[part], probabilities[part], chosen[part], probabilities[part].max(1))
    result = card.summary(list("abcd"))
    expected = metrics.precision_recall_fscore_support(truth, chosen, labels=range(4), zero_division=0)
    np.testing.assert_allclose(
        [(c.precision, c.recall, c.f1, c.support) for c in result.classes], np.transpose(expected)
    )
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, chosen))
    assert result.micro_f1 == pytest.approx(metrics.f1_score(truth, chosen, average="micro", zero_division=0))
    if not multilabel:
        assert result.macro_f1 == pytest.approx(metrics.f1_score(truth, chosen, average="macro"))
        assert result.confusion == metrics.confusion_matrix(truth, chosen, labels=range(4)).tolist()
        bins, gaps = (probabilities.max(1) * 15).astype(int), probabilities.max(1) - (truth == chosen)
        assert result.calibration_error == pytest.approx(np.abs(np.bincount(bins, gaps)).sum() / rows)


@pytest.mark.parametrize(("right", "total"), [(0, 10), (7, 10), (7600, 7600)])
def test_the_interval_is_wilsons(right, total):
    assert wilson_interval(right, total) == pytest.approx(
        tuple(binomtest(right, total).proportion_ci(method="wilson")), abs=1e-6
    )


def test_paired_intervals_cover_the_true_difference():
    draws = np.random.default_rng(0).choice(4, (1000, 300), p=[0.85, 0.05, 0.02, 0.08])  # both, first, second, neither
    intervals = np.array([paired_interval(row <= 1, row % 2 == 0) for row in draws])
    assert 0.93 < np.mean((intervals[:, 0] <= 0.03) & (intervals[:, 1] >= 0.03)) < 0.98


def drawn_from(logits, random):
    return (softmax(logits, 1).cumsum(1) < random.random((len(logits), 1))).sum(1)


def test_calibration_finds_the_temperature_and_a_blend_ignores_noise():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 5))
    rows = Rows(None, drawn_from(logits, random), multilabel=False)
    assert calibrate(Classifier(None, list("abcde")), 7 * logits, rows).temperature == pytest.approx(7, rel=0.05)
    assert blend_weights([logits / 3, random.normal(size=logits.shape)], rows, [1, 1]) == pytest.approx(
        [3, 0], abs=0.15
    )


def test_a_few_rows_all_right_give_no_certainty():
    scores = np.array([[1.0, 0], [0, 1]] * 3)
    assert (
        calibrate(Classifier(None, ["a", "b"]), scores, Rows(None, scores.argmax(1), multilabel=False))
        .calibrated(scores)
        .max()
        < 0.9
    )


def test_with_many_rare_labels_the_thresholds_beat_predicting_nothing():
    random = np.random.default_rng(0)
    truth = random.random((2000, 200)).argsort(1) < 2
    scores = 2 * truth + random.normal(size=truth.shape)
    classifier = calibrate(
        Classifier(None, list(map(str, range(200)))), scores[:500], Rows(None, truth[:500], multilabel=True)
    )
    probabilities = classifier.calibrated(scores[500:])
    tuned, half = (
        metrics.f1_score(truth[500:], each, average="micro")
        for each in (classifier.decide(probabilities)[0], probabilities > 0.5)
    )
    assert tuned > 0.25 and tuned > half


@pytest.mark.parametrize(
    "chance", [lambda c: np.full_like(c, 0.949), lambda c: expit(6 * c), lambda c: 0.93 + 0.06 * np.sin(9 * c) ** 2 * c]
)
def test_the_precision_bound_fails_no_more_often_than_it_states(chance):
    """`chance` is how likely a prediction is to be right, given its confidence: just short, rising, and erratic."""
    random, grid, failures, answered = np.random.default_rng(0), np.linspace(0, 1, 2001), 0, 0
    for _ in range(600):
        held, guide = random.random(1500), random.random(500)
        threshold = certify(
            held, random.random(1500) < chance(held), guide, random.random(500) < chance(guide), 0.95, 0.9
        )
        answered += threshold != ALWAYS
        failures += threshold != ALWAYS and chance(grid[grid >= threshold]).mean() < 0.95
    assert failures / 600 <= 0.1
    assert answered > 0


def test_a_precision_target_makes_the_model_abstain(cli):
    vague = [{"text": f"hello there {i}", "label": list(TOPICS)[i % 3]} for i in range(600)]
    classifier = gramnet.train(
        {"model": "linear", "decision": {"target_precision": 0.95}}, data=make_rows(2400) + vague
    )
    assert gramnet.load(classifier.run).predict(["refund card invoice", "hello there"]) == ["apple", None]
    result = gramnet.evaluate(classifier)
    assert 0.7 < result.coverage < 0.9 and result.precision > 0.95
    assert cli("predict", classifier.run, "--text", "hello there").out.splitlines()[1].startswith("hello there,,0.")


def test_too_few_rows_for_the_target_is_said(cli, data):
    printed = cli("train", "--data", data, "--model", "linear", "decision.target_precision=0.98", "--out", "run")
    assert "too few to support" in printed.err and "149" in printed.err
    assert gramnet.load("run").predict("late parcel") == [None]


@pytest.mark.parametrize("count", [3870, 129, 40])
def test_the_support_is_the_row_count(trained, count):
    result = gramnet.evaluate(trained("lstm"), make_rows(count))
    assert result.examples == sum(each.support for each in result.classes) == np.sum(result.confusion) == count


def test_the_majority_baseline_one_class_output_and_long_texts_are_reported(trained):
    rows = [{"text": "late parcel", "label": "zebra"}] * 98 + [
        {"text": "late parcel " * 90_000, "label": label} for label in ("zebra", "apple")
    ]
    result = gramnet.evaluate(trained("word_cnn"), rows)
    assert (result.majority_accuracy, result.truncated, result.classes[0].recall) == (0.99, 2, 0)
    assert any("predicts 'zebra' for every row" in note for note in result.notes)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_texts_and_labels_stay_text_everywhere(cli, tmp_path):
    labels = ["<script>alert(1)</script>", "[red]\x1b[2J好", "=SUM(A1)"]
    rows = make_rows(120, topics=dict(zip(labels, TOPICS.values(), strict=True)))
    test = write_rows(
        tmp_path / "test.jsonl", [{"text": '"><img src=x onerror=y> late parcel', "label": label} for label in labels]
    )
    run = gramnet.train(data=rows, model="linear").run
    for words in (["evaluate", run, "--data", test, "--report", "page.html"], ["explain", run], ["inspect", test]):
        printed = cli(*words).out
        assert "\x1b" not in printed and "[red]\\u001b[2J好" in printed
    page = Page("page.html")
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href", "onerror"}
    assert {"svg", "mark"} <= page.tags and labels[0] in page.text and "<img src=x" in page.text
    lines = cli("predict", run, "--text", "@reset password", "--text", "-1.5").out.splitlines()
    assert lines[1].startswith("'@reset password,'=SUM(A1),") and lines[2].startswith("-1.5,")


def test_compare_uses_one_split_and_passes_over_a_worse_model(cli, data, tmp_path):
    (tmp_path / "poor.yaml").write_text("model: {name: linear, max_features: 1}")
    (tmp_path / "small.yaml").write_text(json.dumps(config_for("word_cnn")))
    words = ["compare", "--data", data, "--models", "poor.yaml,linear,small.yaml", "--out", "all"]
    found = json.loads(cli(*words, "--json", "--report", "page.html").out)
    poor, linear, _ = found["models"]
    assert found["best"] == "linear" and found["recommended"] != "poor"
    assert poor["difference_interval"][1] < 0 and poor["difference"] == pytest.approx(
        poor["accuracy"] - linear["accuracy"]
    )
    assert len({(Path(entry["run"]) / "test/texts.bin").read_bytes() for entry in found["models"]}) == 1
    assert "Use " in Page("page.html").text
    assert "holds a run" in cli(*words, status=2).err
