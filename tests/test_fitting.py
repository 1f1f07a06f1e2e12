"""No setting is ignored, no cap costs accuracy, and no bound is kept once it has stopped holding."""

import json
import random
import time
from pathlib import Path

import numpy as np
import pytest

import gramnet
from gramnet.config import load_config
from gramnet.models.sparse_weights import SparseWeights
from gramnet.runs import run as runs
from gramnet.runs.plan import prepare
from gramnet.text.texts import Texts
from gramnet.training.linear import descent
from gramnet.training.linear import fit as linear
from gramnet.training.neural import encoder_choice
from gramnet.training.progress import Progress
from tests.conftest import ENCODER, SMALL, TOPICS, config_for, make_rows, saved, write_rows
from tests.test_resume import crash_and_resume


def many_classes(classes, rows=6, noise=30):
    """Three keywords for each class, among words whose frequencies fall off as a language's do."""
    draw, words = random.Random(0), [f"w{rank}" for rank in range(1, 3000)]
    weights = np.cumsum(1 / np.arange(1, 3000)).tolist()
    return [
        {
            "text": " ".join([*draw.choices(words, cum_weights=weights, k=noise), *(f"k{c}{x}" for x in "abc")]),
            "label": f"c{c}",
        }
        for c in range(classes)
        for _ in range(rows)
    ]


@pytest.mark.parametrize("method", ["nbsvm", "logistic", "naive_bayes"])
def test_many_classes_get_sparse_weights_and_lose_no_ngram(method, monkeypatch, cli):
    monkeypatch.setattr(linear, "MOST_WEIGHTS", 200_000)  # dense weights would be cut to 666 n-grams
    classifier = gramnet.train({"model": {"name": "linear", "method": method}}, data=many_classes(300))
    assert isinstance(classifier.model.weights, SparseWeights) and gramnet.evaluate(classifier).accuracy > 0.95
    assert "k7" in json.loads(cli("explain", classifier.run, "--json").out)["ngrams"]["c7"][0][0]
    cli("export", classifier.run, "--out", "small", "--max-size", "60KB")
    assert gramnet.evaluate("small", many_classes(300)).accuracy > 0.95


def test_sparse_naive_bayes_is_the_dense_one(monkeypatch):
    config, rows = {"model": {"name": "linear", "method": "naive_bayes", "smoothing": 0.5}}, many_classes(70, 3)
    dense, texts = gramnet.train(config, data=rows), Texts.of([row["text"] for row in rows[::9]])
    monkeypatch.setattr(linear, "MOST_DUALS", 0)
    np.testing.assert_allclose(gramnet.train(config, data=rows).scores(texts), dense.scores(texts), rtol=1e-4)


@pytest.mark.parametrize("method", ["svm", "logistic"])
def test_shortlists_reach_the_dense_optimum_where_every_pair_is_seen(method, monkeypatch):
    config = {"model": {"name": "linear", "method": method, "ngrams": 1, "tolerance": 1e-5, "max_passes": 3000}}
    every_word = " ".join(row["text"] for row in make_rows(60))
    rows = make_rows(90) + [{"text": every_word, "label": label} for label in TOPICS]
    config["data"], texts = {"test_share": 0, "validation_share": 0}, Texts.of([row["text"] for row in rows])
    dense = gramnet.train(config, data=rows).scores(texts)
    monkeypatch.setattr(linear, "MANY_CLASSES", 3)
    monkeypatch.setattr(linear, "MOST_DUALS", 0)
    np.testing.assert_allclose(gramnet.train(config, data=rows).scores(texts), dense, atol=5e-3)


def test_sparse_weights_stream_resume_and_take_several_labels(monkeypatch):
    monkeypatch.setattr(linear, "IN_MEMORY_HASHED_NGRAMS", 0)
    monkeypatch.setattr(descent, "BLOCK_NGRAMS", 5000)
    rows = many_classes(70, 12, 3)
    pairs = [
        {"text": f"{a['text']} {b['text']}", "label": [a["label"], b["label"]]}
        for a, b in zip(rows, random.Random(0).sample(rows, len(rows)), strict=True)
    ]
    crash_and_resume(
        {"model": {"name": "linear", "hash_bits": 20}, "data": {"source": write_rows(Path("rows.jsonl"), pairs)}},
        [3, 4],
    )
    assert isinstance(gramnet.load("whole").model.weights, SparseWeights) and gramnet.evaluate("whole").micro_f1 > 0.9


def test_a_cap_that_bites_says_so(monkeypatch, caplog):
    monkeypatch.setattr(linear, "MOST_WEIGHTS", 60)
    members = [SMALL["mean_vectors"] | {"max_words": 20}, {"name": "linear", "max_passes": 1}]
    gramnet.train({"model": {"members": members}, "training": {"epochs": 1}}, data=make_rows())
    assert all(words in caplog.text for words in ("20 commonest n-grams", "max_words keeps 20", "max_passes=1"))


@pytest.mark.parametrize("refit", ["auto", "true"])
def test_the_saved_model_has_fitted_max_rows(refit):
    rows = [{"text": f"only{i}", "label": i % 2} for i in range(1000)]
    classifier = gramnet.train(None, ["data.max_rows=10", f"training.refit={refit}"], data=rows, model="linear")
    assert len(classifier.model.featurizer.idf) == 10


@pytest.mark.parametrize("more", [[], ["training.refit=false"], ["decision.target_precision=0.7"]])
def test_a_new_class_whose_rows_are_the_latest_is_learned(more):
    rows = make_rows(285) + make_rows(15, topics={"kiwi": ["broken", "cracked", "faulty"]})
    rows = [row | {"at": i} for i, row in enumerate(rows)]
    classifier = gramnet.train(None, ["data.time=at", "data.test_share=0", *more], data=rows, model="linear")
    assert classifier.labels[classifier.predict_proba("broken cracked faulty").argmax()] == "kiwi"


def test_mean_vectors_learns_many_classes_by_default():
    assert gramnet.evaluate(gramnet.train(data=many_classes(60, 60, 8), model="mean_vectors")).accuracy > 0.95


def test_label_smoothing_applies_to_several_labels():
    rows = [row | {"label": [row["label"]]} for row in make_rows(120)]
    auto, none, some = (
        gramnet.train(config_for("mean_vectors", epochs=2, label_smoothing=each), data=rows).scores(Texts.of(["late"]))
        for each in ("auto", 0, 0.3)
    )
    assert (auto == none).all() and not np.allclose(some, none, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("linear", ["training.epochs=3"]),
        ("linear", ["training.devices=2"]),
        ("linear", ["model.method=naive_bayes", "model.c=3"]),
        ("linear", ["model.ngrams=0", "model.char_ngrams=3", "model.stop_words=english"]),
        ("linear", ["decision.confidence=0.9"]),
        ("linear", ["data.folds=3", "data.test_share=0.2"]),
        ("linear", ["data.sheet=Tickets"]),
        ("lstm", ["training.momentum=0.5"]),
        ("lstm", ["training.optimizer=sgd", "training.weight_decay=0.5"]),
        ("lstm", ["data.user=label"]),
        ("lstm", ["data.validation_share=0", "training.patience=9"]),
        ("char_cnn", ["training.vector_learning_rate=0.5"]),
        ("blend", ["model.members.0.vector_words=5"]),
    ],
)
def test_a_setting_with_no_effect_is_reported(model, words, data):
    prepare(load_config(None, words, data=data, model=model), progress := Progress())
    (note,) = progress.notes
    assert note.startswith(f"{words[-1].partition('=')[0]} has no effect")


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.parent.glob("configs/*.yaml")), ids=lambda path: path.stem
)
def test_shipped_and_resolved_configs_have_no_idle_setting(monkeypatch, path, data):
    monkeypatch.setattr(encoder_choice, "ENGLISH", {"tuned": ENCODER, "frozen": ENCODER})
    monkeypatch.setattr(encoder_choice, "MULTILINGUAL", ENCODER)
    resolved = prepare(load_config(path, data=data), progress := Progress()).config
    prepare(resolved, progress)
    assert not progress.notes


def test_predict_and_evaluate_report_what_they_do_not_use(trained, cli, data):
    run = trained("linear").run
    assert "data.max_rows has no effect" in cli("evaluate", run, "--data", data, "data.max_rows=5").err
    assert "--user has no effect" in cli("predict", run, "--text", "late", "--user", "ann").err


def test_a_model_no_better_than_the_baseline_says_so_without_test_rows(caplog):
    texts, labels = ["the same"] * 200, [i % 4 == 0 for i in range(200)]
    rows = [{"text": f"{text} n{i}", "label": label} for i, (text, label) in enumerate(zip(texts, labels, strict=True))]
    gramnet.train(None, ["data.test_share=0"], data=rows, model="linear")
    gramnet.TextClassifier("linear").fit([row["text"] for row in rows], labels)
    assert caplog.text.count("no better than the majority baseline") == 2


def test_compare_gives_each_config_its_own_text(cli):
    rows = [
        {"title": f"note n{i // 2}", "body": row["text"], "label": row["label"]} for i, row in enumerate(make_rows())
    ]
    for name in ("title", "body"):
        saved(f"{name}.yaml", f"{{model: linear, data: {{text: {name}}}}}")
    words = ["compare", "--data", write_rows(Path("rows.csv"), rows), "--json", "--models"]
    title, body = json.loads(cli(*words, "title.yaml,body.yaml").out)["models"]
    assert title["accuracy"] < 0.6 and body["accuracy"] > 0.95
    assert gramnet.evaluate(title["run"]).overlap == gramnet.evaluate(body["run"]).overlap == 0
    for other in ("data: {text: body, test_share: 0.3}", "data: {text: body}, decision: {target_precision: 0.9}"):
        saved("other.yaml", f"{{model: linear, {other}}}")
        assert "of other differs" in cli(*words, "body.yaml,other.yaml", status=2).err


@pytest.mark.parametrize("words", [["compare", "--models"], ["benchmark", "--configs"]])
def test_start_up_is_not_counted_as_training(words, cli, data, monkeypatch):
    """The first fit of a process moves a mock clock on by an hour."""
    clock, fit, delay = time.perf_counter, linear.fit, []
    monkeypatch.setattr(linear, "fit", lambda *arguments: delay.append(3600) or fit(*arguments))
    monkeypatch.setattr(runs.time, "perf_counter", lambda: clock() + sum(delay[:1]))
    cli(*words, "linear", "--data", data, "--out", "out")
    assert json.loads(next(Path("out").rglob("metrics.json")).read_bytes())["training_seconds"] < 3600


def hard_rows(count, seed):
    """A third of the rows have a common keyword. The others have a rare one, which compression drops."""
    draw, rows = random.Random(seed), []
    for i in range(count):
        label = list(TOPICS)[i % 3]
        keyword = draw.choice(TOPICS[label]) if draw.random() < 0.33 else f"{label}{draw.randrange(150)}"
        rows.append({"text": f"{keyword} n{draw.randrange(10**6)}", "label": label})
    return rows


def test_a_compressed_model_gets_its_own_bound_or_is_refused(cli):
    config = {"model": {"name": "linear", "ngrams": 1}, "decision": {"target_precision": 0.95}}
    classifier, fresh = gramnet.train(config, data=hard_rows(6000, 0), out="run"), hard_rows(3000, 1)
    classifier.save("bare")
    words = ["--out", "small", "--max-size", "3KB"]
    assert "--data" in cli("export", "bare", *words, status=2).err and not Path("small").exists()
    for more in (["run"], ["bare", "--data", write_rows(Path("new.csv"), hard_rows(1500, 2))]):
        cli("export", *more, *words)
        small, result = gramnet.load("small"), gramnet.evaluate("small", fresh)
        assert small.temperature != classifier.temperature and small.abstain_below != classifier.abstain_below
        assert result.accuracy < 0.9 and result.precision >= 0.95 and result.coverage > 0.25
    held = Path("run/holdout/texts.bin").read_text() + Path("run/test/texts.bin").read_text()
    seen = write_rows(Path("seen.csv"), [row for row in hard_rows(50, 0) if row["text"] not in held])
    assert "no row that is new" in cli("export", "run", *words, "--data", seen, status=2).err


def test_rows_that_a_continued_model_has_met_back_no_bound(trained, caplog):
    start, config = (
        trained("mean_vectors"),
        {"decision": {"target_precision": 0.8}, "training": {"epochs": 1, "seed": 1}},
    )
    continued = gramnet.train(config, {"training.init_from": start.run}, data=make_rows(360))
    assert "do not back the bound" in caplog.text and continued.predict("late parcel") == [None]
    assert gramnet.evaluate(continued).overlap > 20
    with pytest.raises(gramnet.InputError, match="does not say which rows"):
        gramnet.train(config, {"training.init_from": start.run / "model"}, data=make_rows())
