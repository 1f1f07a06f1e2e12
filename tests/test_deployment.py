"""The saved format, export, and the scikit-learn estimator."""

import json
import os
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gramnet
from gramnet.config.kinds import MODELS
from gramnet.folder import pack, write_folder
from gramnet.models import network
from tests.conftest import SMALL, config_for, make_rows, python, write_rows

TEXTS = ["", "ok", "qqq zzz", "late parcel " * 90, *(row["text"] for row in make_rows(20, seed=1))]
FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", sorted(path.parent.name for path in FORMAT_1.glob("*/model.json")))
def test_folders_in_format_version_1_still_open(name):
    """Trained on the packaged sample, and never written again: a new format gets a migration."""
    (classifier := gramnet.load(FORMAT_1 / name)).save("again")
    assert classifier.labels == ["account", "billing", "delivery", "product"]
    for path in FORMAT_1.glob("expected*.json"):  # some of the texts have other tokens under version 2's rules
        expected = json.loads(path.read_text("utf-8"))
        for each in (classifier, gramnet.load("again")):
            np.testing.assert_allclose(each.predict_proba(expected["texts"]), expected[name], atol=1e-4)


def test_a_run_in_format_version_1_evaluates_exports_and_starts_again(cli, data):
    shutil.copytree(FORMAT_1 / "run", "run")
    found, then = (
        json.loads(cli("evaluate", "run", "--json").out),
        json.loads(Path("run/metrics.json").read_bytes())["test"],
    )
    assert all(found[key] == then[key] for key in ("confusion", "overlap", "coverage", "precision"))
    cli("export", "run", "--out", "whole")
    assert "--data" in cli("export", "run", "--out", "small", "--max-size", "3KB", status=2).err
    new = write_rows(Path("new.csv"), make_rows(seed=1))
    assert "at least 80.0%" in cli("export", "run", "--out", "small", "--max-size", "3KB", "--data", new).err
    assert "its training starts again" in cli("train", "--resume", "--out", "run", "--data", data).err
    assert gramnet.load("run").model.settings.token_rules == 2


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.json", lambda content: content[:-20], "is truncated"),
        ("*.json", lambda content: content.replace(b"zebra", b"horse"), "was edited"),
        ("*.json", lambda content: content.replace(b'"format_version":2', b'"format_version":3'), "version 3.*Upgrade"),
        ("*.safetensors", lambda content: content[:-20], "is truncated or was edited"),
        ("*.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "is truncated or was edited"),
    ],
)
def test_a_damaged_folder_gets_a_clear_error(trained, pattern, damage, message):
    trained("blend").save("saved")
    path = next(Path("saved").glob(pattern))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(gramnet.InputError, match=message):
        gramnet.load("saved")


@pytest.mark.parametrize(
    ("model", "change"), [("word_cnn", {"filters": 9}), ("lstm", {"units": 60_000}), ("linear", {"name": "os"})]
)
def test_settings_that_do_not_fit_the_arrays_are_refused(trained, model, change):
    state = trained(model).state()
    write_folder(Path("saved"), pack(state | {"settings": state["settings"] | change}))
    with pytest.raises(gramnet.InputError, match="not a valid model|the limit is"):
        gramnet.load("saved")


def test_loading_follows_no_link_out_of_the_folder(trained):
    trained("linear").save("saved")
    weights = next(Path("saved").glob("*.safetensors"))
    weights.symlink_to(weights.rename("elsewhere").resolve())
    with pytest.raises(gramnet.InputError, match="link to another place"):
        gramnet.load("saved")


def test_exports_agree_with_their_models_and_run_without_torch(trained, cli):
    for model in MODELS:
        cli("export", trained(model).run, "--out", model)
        assert len(list(Path(model).glob("*.onnx"))) == (model not in ("linear", "dv_ngram"))
    code = """
import gramnet, json, sys
print(json.dumps([gramnet.load(name).predict_proba(json.loads(sys.argv[1])).tolist() for name in sys.argv[2:]]))
assert "torch" not in sys.modules
"""
    found = json.loads(python(code, json.dumps(TEXTS), *MODELS))
    np.testing.assert_allclose(found, [trained(model).predict_proba(TEXTS) for model in MODELS], atol=1e-4)


def test_an_export_that_differs_is_not_written(trained, cli, monkeypatch):
    score = network.run_graph
    monkeypatch.setattr(network, "run_graph", lambda *arguments: score(*arguments) + 0.01)
    assert "differs" in cli("export", trained("word_cnn").run, "--out", "out", status=1).err
    assert not Path("out").exists()
    assert (
        "holds the original"
        in cli("export", trained("linear").run, "--out", trained("linear").run / "model", status=2).err
    )


@pytest.mark.parametrize(("model", "size"), [("linear", 5_000), ("word_cnn", 120_000), ("blend", 200_000)])
def test_max_size_fits_the_whole_folder(model, size, cli, data):
    run = gramnet.train(None, ["training.epochs=3"], data=data, model=model).run
    assert "Compression cost" in cli("export", run, "--out", "small", "--max-size", f"{size / 1000}KB").out
    assert sum(path.stat().st_size for path in Path("small").iterdir()) <= size
    assert gramnet.evaluate("small", data).accuracy > 0.9
    assert "cannot be made smaller" in cli("export", run, "--out", "tiny", "--max-size", "100", status=2).err


def test_a_missing_extra_names_its_install_command(trained, cli, monkeypatch):
    monkeypatch.setitem(os.sys.modules, "onnx", None)
    assert 'pip install ".[onnx]"' in cli("export", trained("lstm").run, "--out", "out", status=2).err


@pytest.mark.parametrize("model", MODELS)
def test_the_estimator_fits_every_model_quietly(model, capfd):
    rows = pandas.DataFrame(make_rows(360), index=range(360, 0, -1))
    labels = rows["label"].map({"zebra": 10, "apple": -1, "mango": 2})
    estimator = clone(gramnet.TextClassifier(SMALL[model], config_for(model))).fit(rows["text"], labels)
    assert not list(Path().iterdir()) and capfd.readouterr() == ("", "")
    joblib.dump(estimator, "estimator.joblib")
    copy = joblib.load("estimator.joblib")
    predicted = copy.predict(rows["text"].to_numpy())
    assert predicted.dtype == labels.dtype and np.mean(predicted == labels) > 0.9
    assert (copy.classes_[copy.predict_proba(rows["text"]).argmax(1)] == predicted).all()


def test_the_estimator_in_pipelines_and_searches():
    texts, labels = zip(*((row["text"], row["label"] == "apple") for row in make_rows(120)), strict=True)
    pipeline = make_pipeline(
        FunctionTransformer(lambda texts: [text.upper() for text in texts]), gramnet.TextClassifier("linear")
    )
    assert cross_val_score(pipeline, list(texts), list(labels), cv=3, scoring="roc_auc").min() > 0.95
    search = GridSearchCV(pipeline, {"textclassifier__model__max_features": [1, 1000]}, cv=2).fit(
        list(texts), list(labels)
    )
    assert search.best_params_ == {"textclassifier__model__max_features": 1000} and search.predict(
        ["refund card invoice"]
    ).tolist() == [True]
    both = np.array([[label, "late" in text, False] for text, label in zip(texts, labels, strict=True)], int)
    assert gramnet.TextClassifier("linear").fit(texts, both).predict(["late late parcel"]).tolist() == [[0, 1, 0]]


def test_the_default_model_fits_a_handful_of_texts_that_share_no_word():
    texts, labels = ["good", "great", "bad", "awful"], [1, 1, 0, 0]
    assert gramnet.TextClassifier().fit(texts, labels).predict(texts).tolist() == labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([["a"], ["a", "b"]], "MultiLabelBinarizer"),
        (pandas.Series(["a", None], dtype="string"), "Label 1 is missing"),
        (pandas.Series([1, "a"]), "mix types"),
        (["a", "a"], "only one class, 'a'"),
    ],
)
def test_the_estimator_names_what_is_wrong_with_its_labels(labels, message):
    with pytest.raises(gramnet.InputError, match=message):
        gramnet.TextClassifier("linear").fit(["one", "two"], labels)


@pytest.mark.parametrize(("odd", "message"), [(np.nan, "Label 0 is missing"), (1, "mix types")])
def test_labels_in_a_list_are_not_turned_into_text(odd, message):
    with pytest.raises(gramnet.InputError, match=message):
        gramnet.TextClassifier("linear").fit(["a", "b", "c"], [odd, "x", "y"])


def test_results_are_utf8_whatever_the_locale():
    Path("rows.csv").write_text("text,label\na,caf\u00e9\nb,tea\n", "utf-8")
    code = "from gramnet.cli import main; raise SystemExit(main(['inspect', 'rows.csv', '--json']))"
    assert "caf\u00e9" in json.loads(python(code, PYTHONIOENCODING="ascii"))["labels"]
