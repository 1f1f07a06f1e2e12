"""An edited model or run gives a clear error or valid scores. `conftest.py` has turned Numba's bounds checks on."""

import copy
import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import gramnet
from gramnet.cli import main
from gramnet.evaluation.explain import heaviest
from gramnet.folder import pack, read_folder, write_folder
from gramnet.training.linear import fit as linear
from tests.conftest import SMALL, config_for, make_rows
from tests.test_vectors import hub_model

TEXTS = ["", "late parcel refund", "qqq \u597d [UNK]", *(row["text"] for row in make_rows(10, seed=1))]
ODD = [None, -1, 0, 1, 3, 10**12, 1e-320, float("nan"), "", "x", True, [], [[]], [{}], [5, 1], ["a", "a", "a"], {}]


def slots(node):
    """Every place in a tree of dicts and lists, with few of a long list's."""
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


def edited_array(array, draw):
    changed = array.copy()
    changed.flat[draw.randrange(array.size)] = draw.choice(
        [np.nan, -np.inf, 3e38] if array.dtype.kind == "f" else [0, 99]
    )
    other_type = array.astype(draw.choice([np.int8, np.uint32, np.float64, bool]))
    return draw.choice(
        [
            changed,
            changed,
            other_type,
            array[:-1],
            array[:0],
            array[None],
            array.T,
            array[::-1],
            ~other_type.astype(int),
        ]
    )


def edit(tree, draw):
    places = list(slots(tree))
    arrays = [(node, key) for node, key in places if isinstance(node[key], np.ndarray)]
    if arrays and draw.random() < 0.4:
        node, key = draw.choice(arrays)
        node[key] = edited_array(node[key], draw)
        return
    node, key = draw.choice(places)
    if draw.random() < 0.2:
        del node[key]
    else:
        node[key] = copy.deepcopy(draw.choice(ODD))


def check_edited(state, count):
    refused = 0
    for seed in range(count):
        edit(changed := copy.deepcopy(state), random.Random(seed))
        write_folder(Path("edited"), pack(changed))  # which gives it the right checksums
        try:
            classifier = gramnet.load("edited")
            probabilities = classifier.predict_proba(TEXTS, ["ann"] * len(TEXTS))
            assert probabilities.shape == (len(TEXTS), len(classifier.labels)), seed
            assert ((probabilities >= 0) & (probabilities <= 1)).all() and len(classifier.predict(TEXTS)) == len(
                TEXTS
            ), seed
            with suppress(gramnet.InputError):
                heaviest(classifier)
        except gramnet.InputError:
            refused += 1
    assert count / 4 < refused < count


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("model", SMALL)
def test_edited_models(trained, model):
    check_edited(trained(model).state(), 80)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_edited_model_with_sparse_weights_users_and_several_labels(monkeypatch):
    monkeypatch.setattr(linear, "MANY_CLASSES", 3)
    monkeypatch.setattr(linear, "MOST_DUALS", 0)
    rows = [row | {"label": [row["label"]], "user": "ann"} for row in make_rows()]
    state = gramnet.train(None, ["data.user=user", "decision.target_precision=0.7"], data=rows, model="linear").state()
    assert "classes" in state["model"]["weights"]
    check_edited(state, 150)


def test_a_tokenizer_with_an_id_past_the_table_is_refused():
    state = gramnet.train(config_for("word_cnn", epochs=1), [f"model.vectors={hub_model()}"], data=make_rows()).state()
    for number in (10**9, 32):
        definition = json.loads(state["model"]["encoder"]["tokenizer"])
        definition["model"]["vocab"]["parcel"] = number
        write_folder(
            Path("edited"), pack(state | {"model": state["model"] | {"encoder": {"tokenizer": json.dumps(definition)}}})
        )
        with pytest.raises(gramnet.InputError, match="not a valid model"):
            gramnet.load("edited")


def damage(path, draw):
    content = path.read_bytes()
    if draw.random() < 0.3:
        at = draw.randrange(len(content))
        path.write_bytes(draw.choice([b"", content[:at], content[:at] + b"\xf7" + content[at + 1 :]]))
    elif path.name == "model.json":
        edit(state := read_folder(path.parent), draw)
        write_folder(path.parent, pack(state))
    elif path.suffix == ".json":
        edit(tree := json.loads(content), draw)
        path.write_text(json.dumps(tree))
    elif path.suffix == ".npz":
        arrays = dict(np.load(path))
        name = draw.choice(sorted(arrays))
        np.savez(path, **arrays | {name: edited_array(arrays[name], draw)})
    elif path.suffix == ".npy":
        np.save(path, edited_array(np.load(path), draw))
    elif path.suffix == ".pt":
        edit(tree := torch.load(path), draw)
        torch.save(tree, path)
    else:
        path.unlink()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_edited_runs(data, capfd):
    members = [SMALL["word_cnn"], "linear"]
    config = {
        "model": {"members": members},
        "training": {"epochs": 1, "refit": False},
        "decision": {"target_precision": 0.7},
    }
    gramnet.train(config, data=data, out="whole")
    names = sorted(path.relative_to("whole") for path in Path("whole").rglob("*.*") if path.is_file())
    names = [name for name in names if not name.name.startswith(("events", ".lock"))]
    codes = []
    for seed in range(6 * len(names)):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("whole", "run")
        damage("run" / (name := names[seed % len(names)]), random.Random(seed))
        resumes = name.parts[0] in ("checkpoint", "config.yaml", "metrics.json")
        words = (
            "train --resume --out run"
            if resumes
            else "export run --out small --max-size 1MB"
            if name.parts[0] == "holdout"
            else "evaluate run"
        )
        codes.append(main(words.split()))
        assert codes[-1] == 0 or "Error: " in capfd.readouterr().err
    assert set(codes) == {0, 2}


@pytest.mark.parametrize(
    ("name", "words"),
    [("test/seen.npy", ["evaluate", "run"]), ("checkpoint/run.json", ["train", "--resume", "--out", "run"])],
)
def test_a_truncated_file_is_named(name, words, cli, data):
    gramnet.train(data=data, model="linear", out="run")
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:100])
    assert f"{name} is damaged" in cli(*words, status=2).err
    cli("train", "--data", data, "--model", "linear", "--out", "run", "--overwrite")
