"""What every model must do."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gramnet
from gramnet.config import load_config
from gramnet.config.kinds import MODELS
from gramnet.evaluation.explain import explain
from gramnet.models.initial import initial_network
from gramnet.text.encoders import encode
from gramnet.text.texts import Texts
from tests.conftest import SMALL, TOPICS, config_for, make_rows, python, write_rows

TEXTS = [row["text"] for row in make_rows(30, seed=1)]
ODD = ["", "   ", "\U0001f44d\U0001f44d", "qqq zzz", "\u597d\u5dee", "a\nb\r\nc\u2028d", "\ud800", "\0"]
every_model = pytest.mark.parametrize("model", MODELS)


def test_every_model_is_covered():
    assert set(SMALL) == set(MODELS)


@every_model
def test_learns_and_names_its_columns(trained, model):
    classifier, rows = trained(model), make_rows(90, seed=2)
    texts = [row["text"] for row in rows]
    predicted = classifier.predict(texts)
    assert classifier.labels == ["apple", "mango", "zebra"]
    assert np.mean([label == row["label"] for label, row in zip(predicted, rows, strict=True)]) > 0.9
    assert predicted == [classifier.labels[i] for i in classifier.predict_proba(texts).argmax(1)]


@pytest.mark.parametrize("model", [name for name, kind in MODELS.items() if kind.continues])
def test_every_weight_gets_a_gradient(model):
    texts, settings = Texts.of(TEXTS), load_config(config_for(model)).model
    _, encoder, network = initial_network(settings, texts, list(TOPICS), 0, print)
    network(torch.from_numpy(encode(encoder, texts).padded(64))).square().sum().backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


@every_model
def test_scores_do_not_depend_on_batch_mates(trained, model):
    classifier, texts = trained(model), ["late parcel", "ok", "refund", *TEXTS[:3]]
    alone = np.concatenate([classifier.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(classifier.predict_proba([*texts, "card reset " * 250])[:-1], alone, atol=1e-4)
    np.testing.assert_allclose(classifier.predict_proba(["ok", "refund"]), alone[1:3], atol=1e-4)
    for odd in ODD:
        mixed = classifier.predict_proba([odd, texts[0], odd, texts[1], odd])
        assert np.isfinite(mixed).all()
        np.testing.assert_allclose(mixed.sum(1), 1)
        np.testing.assert_allclose(mixed[[1, 3]], alone[:2], atol=1e-4)
        np.testing.assert_allclose(classifier.predict_proba([odd]), mixed[:1], atol=1e-4)


@every_model
def test_takes_any_sequence_and_refuses_the_rest(trained, model):
    classifier = trained(model)
    assert classifier.predict("late parcel") == classifier.predict(["late parcel"])
    assert classifier.predict(iter(TEXTS)) == classifier.predict(np.array(TEXTS)) == classifier.predict(TEXTS)
    assert classifier.predict([]) == [] and classifier.predict_proba([]).shape == (0, 3)
    with pytest.raises(gramnet.InputError, match="Text 1 is 'None'"):
        classifier.predict(["late", None])


@every_model
def test_reloads_alike_and_from_threads(trained, model, tmp_path):
    expected = trained(model).predict_proba(TEXTS)
    trained(model).save(tmp_path / "saved")
    assert {path.suffix for path in (tmp_path / "saved").iterdir()} - {".onnx"} == {".json", ".safetensors"}
    for copy in (gramnet.load(tmp_path / "saved"), pickle.loads(pickle.dumps(trained(model)))):
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_allclose(np.concatenate(list(pool.map(copy.predict_proba, TEXTS))), expected, atol=1e-4)


def test_moved_models_score_alike_in_another_process_without_lightning(trained, tmp_path):
    for model in MODELS:
        shutil.copytree(trained(model).run / "model", tmp_path / model)
    code = """
import gramnet, json, sys
print(json.dumps([gramnet.load(name).predict_proba(json.loads(sys.argv[1])).tolist() for name in sys.argv[2:]]))
assert "lightning" not in sys.modules
"""
    found = json.loads(python(code, json.dumps(TEXTS), *MODELS, PYTHONHASHSEED="12345"))
    np.testing.assert_allclose(found, [trained(model).predict_proba(TEXTS) for model in MODELS], atol=1e-5)


@every_model
def test_predict_keeps_every_row_in_order(trained, model, cli, tmp_path):
    texts = ["late parcel", "", "a\nb", "a\r\nb", "a\u2028b", "late parcel", " "]
    rows = [{"id": f"{i:04}", "text": texts[i % len(texts)]} for i in range(1001)]
    cli("predict", trained(model).run, write_rows(tmp_path / "in.csv", rows, quoting=1), "--out", "out.jsonl")
    found = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text("utf-8").splitlines()]
    assert [{"id": row["id"], "text": row["text"]} for row in found] == rows
    assert found[0]["prediction"] == trained(model).predict("late parcel")[0] and 0 < found[0]["confidence"] <= 1


@every_model
def test_inspect_takes_its_config(model, data):
    assert gramnet.inspect(data, config=config_for(model)).truncation_rate == 0


@every_model
def test_evaluate_gives_the_score_that_training_reported(trained, model, cli):
    run = trained(model).run
    assert json.loads(cli("evaluate", run, "--json").out) == json.loads((run / "metrics.json").read_text())["test"]


@every_model
def test_the_same_seed_gives_the_same_model_and_numeric_labels_keep_their_order(model, tmp_path):
    topics = dict(zip(("10", "2", "1"), TOPICS.values(), strict=True))
    rows = write_rows(tmp_path / "rows.csv", make_rows(90, topics=topics))
    first, second = (gramnet.train(config_for(model, epochs=1, device="cpu", refit=True), data=rows) for _ in range(2))
    assert first.labels == ["1", "2", "10"] and first.run != second.run
    np.testing.assert_array_equal(first.predict_proba(TEXTS), second.predict_proba(TEXTS))


@every_model
def test_learns_several_labels_to_a_text_and_none(model, tmp_path):
    pairs = zip(make_rows(400), make_rows(400, seed=1)[::-1], strict=True)
    rows = [{"text": f"{a['text']} {b['text']}", "label": [a["label"], b["label"]]} for a, b in pairs]
    rows += [{"text": row["text"], "label": [row["label"]]} for row in make_rows(120, seed=3)]
    rows += [{"text": f"hello there {'friend ' * (i % 5)}{i}", "label": []} for i in range(60)]
    classifier = gramnet.train(config_for(model, batch_size=24), data=write_rows(tmp_path / "rows.jsonl", rows))
    result = gramnet.evaluate(classifier, tmp_path / "rows.jsonl")
    assert result.examples == len(rows) and result.micro_f1 > 0.8
    assert classifier.predict(["hello there friend"]) == [[]]


@every_model
def test_weights_move_the_decision(model):
    rows = [{"text": f"late parcel {i}", "label": "ab"[i % 2], "weight": 1 + 19 * (i % 2)} for i in range(120)]
    by_row = gramnet.train(config_for(model, epochs=3), ["data.weight=weight"], data=rows)
    by_name = gramnet.train(config_for(model, epochs=3, class_weights={"a": 20}), data=rows)
    assert by_row.predict("late parcel") + by_name.predict("late parcel") == ["b", "a"]


@every_model
def test_removing_the_top_span_costs_more_than_removing_a_random_one(trained, model):
    classifier, random, falls = trained(model), np.random.default_rng(0), []
    for text in TEXTS[:12]:
        found = explain(classifier, text)
        top, words = found.spans[0], text.split()
        size = len(top.text.split())
        start = random.integers(len(words) - size + 1)
        shorter = [
            " ".join((text[: top.start] + text[top.end :]).split()),
            " ".join(words[:start] + words[start + size :]),
        ]
        assert text[top.start : top.end] == top.text
        falls.append(found.probability - classifier.predict_proba(shorter)[:, classifier.labels.index(found.label)])
    top_fall, random_fall = np.mean(falls, axis=0)
    assert top_fall > random_fall and top_fall > 0
