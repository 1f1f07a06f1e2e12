"""A user's network, and a changed built-in one, with no more code than the module."""

import importlib.metadata
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gramnet
from gramnet.config import load_config
from gramnet.config.kinds import MODELS
from gramnet.models import registry
from gramnet.models.char_cnn import CharCnn
from gramnet.models.fast.agreement import accelerate
from gramnet.models.word_cnn import WordCnn
from gramnet.text.encoders import encode
from gramnet.text.texts import Texts
from tests import oracles
from tests.conftest import SMALL, config_for, make_rows, python, saved
from tests.test_resume import crash_and_resume

ROOT = Path(__file__).parent.parent
TEXTS = ["", "ok", "late parcel " * 40, *(row["text"] for row in make_rows(12, seed=1))]
TRAINING = config_for("lstm")["training"]
GRU = re.search(r'title="gru.py"\n(.*?)```', (ROOT / "docs/networks.md").read_text(), re.DOTALL)[1]


@pytest.fixture(autouse=True)
def forgotten():
    before = dict(MODELS)
    yield
    for name in MODELS.keys() - before.keys():
        del MODELS[name], registry._MODULES[name]
    registry.PLUGINS.clear()


class Careless(nn.Module):
    """It does not mask its padding, and has a whole-number buffer and one that is not saved."""

    def __init__(self, words, classes, dim=12, widths=(2, 3)):
        super().__init__()
        self.table, self.norm = nn.Embedding(words, dim), nn.BatchNorm1d(dim * len(widths))
        self.filters = nn.ModuleList(nn.Conv1d(dim, dim, width) for width in widths)
        self.output = nn.Linear(dim * len(widths), classes)
        self.register_buffer("scale", torch.linspace(1, 2, dim), persistent=False)

    def forward(self, ids):
        x = (self.table(ids) * self.scale).transpose(1, 2)
        return self.output(self.norm(torch.cat([each(x).relu().mean(2) for each in self.filters], 1)))


def test_it_trains_blends_continues_and_exports(cli):
    gramnet.network("careless")(Careless)
    members = [{"name": "careless", "widths": ["2", "5"]}, "linear"]
    blend = gramnet.train({"model": {"members": members}, "training": TRAINING}, data=make_rows())
    expected = blend.predict_proba(TEXTS)
    assert gramnet.evaluate(blend).accuracy > 0.9 and blend.model.settings.members[0].widths == (2, 5)
    np.testing.assert_allclose(np.concatenate([blend.predict_proba(text) for text in TEXTS]), expected, atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(blend)).predict_proba(TEXTS), expected)
    alone = gramnet.train({"model": "careless", "training": TRAINING | {"max_norm": 3}}, data=make_rows())
    more = make_rows(60, topics={"kiwi": ["broken", "cracked"]}) + make_rows(30)
    assert gramnet.train({"training": TRAINING | {"init_from": alone.run}}, data=more).predict("broken cracked") == [
        "kiwi"
    ]
    cli("export", blend.run, "--out", "exported")
    del MODELS["careless"], registry._MODULES["careless"]
    np.testing.assert_allclose(gramnet.load("exported").predict_proba(TEXTS), expected, atol=1e-4)
    assert "--plugin" in cli("predict", blend.run, "--text", "late", status=2).err


def test_it_resumes_exactly(data):
    registry.load_plugin(Path(saved("gru.py", GRU)))
    model = {"name": "gru", "dim": 8, "units": 8}
    crash_and_resume({"model": model, "training": TRAINING | {"epochs": 2}, "data": {"source": data}}, [4, 9])


def test_an_entry_point_is_found_and_its_settings_are_checked(monkeypatch):
    saved("installed_networks.py", GRU)
    monkeypatch.syspath_prepend(".")
    saved("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1")
    saved("mine-1.dist-info/entry_points.txt", "[gramnet.networks]\ngru = installed_networks")
    importlib.invalidate_caches()
    assert load_config(None, ["model.units=64"], model="gru").model.units == 64
    for word, message in (("unit=3", "Did you mean 'model.units'"), ("units=many", "model.units is 'many'")):
        with pytest.raises(gramnet.InputError, match=message):
            load_config(None, [f"model.{word}"], model="gru")


def test_what_cannot_be_registered():
    class Needy(nn.Module):
        def __init__(self, words, classes, units): ...

    for name, module, message in (
        ("lstm", Careless, "gramnet's own"),
        ("needy", Needy, "'units' of Needy has no default"),
    ):
        with pytest.raises(gramnet.InputError, match=message):
            gramnet.network(name)(module)


class TanhCnn(WordCnn):
    def forward(self, ids):
        pad = self.widths[0] - 1
        x = F.pad((self.table(ids) * (ids != 0)[..., None]).transpose(1, 2), (pad, pad))
        pooled = []
        for width, convolution in zip(self.widths, self.convolutions, strict=True):
            features = convolution(x).tanh()
            own = torch.arange(features.shape[2]) < ((ids != 0).sum(1, keepdim=True) + 2 * pad - width + 1)
            pooled.append(features.masked_fill(~own[:, None], -1).amax(2))
        return self.head(torch.cat(pooled, 1))


def by_formula(model, activation):
    ids = encode(model.encoder, Texts.of(TEXTS))
    return [oracles.word_cnn(model.settings, model.weights, ids[row], activation) for row in range(len(ids))]


def test_a_subclass_of_the_word_cnn_with_tanh_predicts_with_tanh(cli):
    gramnet.network("tanh_cnn")(TanhCnn)
    classifier = gramnet.train(
        {"model": SMALL["word_cnn"] | {"name": "tanh_cnn"}, "training": TRAINING}, data=make_rows()
    )
    cli("export", classifier.run, "--out", "exported")
    for each in (classifier, gramnet.load("exported")):
        np.testing.assert_allclose(each.scores(Texts.of(TEXTS)), by_formula(classifier.model, np.tanh), atol=1e-4)
    assert gramnet.evaluate(classifier).accuracy > 0.9  # so it was trained with tanh too
    assert "Export without it" in cli("export", classifier.run, "--out", "small", "--max-size", "1MB", status=2).err


def test_a_subclass_keeps_the_accelerator_only_while_its_function_is_the_same():
    @gramnet.network("noisy")
    class Noisy(CharCnn):
        def __init__(self, ids, classes, settings, noise: float = 0.0):
            super().__init__(ids, classes, settings)
            self.noise = noise

        def forward(self, ids):
            return super().forward(ids) + (self.noise * torch.randn(len(ids), 1) if self.training and self.noise else 0)

    for noise in (0, 0.1):
        settings = load_config({"model": SMALL["char_cnn"] | {"name": "noisy", "noise": noise}}).model
        assert accelerate(registry.build(settings, 71, 3), settings) == (noise == 0)


def test_editing_the_word_cnns_relu_changes_its_predictions(trained):
    shutil.copytree(ROOT / "gramnet/models", "models", ignore=shutil.ignore_patterns("__pycache__"))
    (source := Path("models/word_cnn.py")).write_text(source.read_text().replace("F.relu(", "F.tanh("))
    code = """
import json, sys, gramnet, gramnet.models
gramnet.models.__spec__.submodule_search_locations[:] = ["models"]
print(json.dumps(gramnet.load(sys.argv[1]).scores(gramnet.text.texts.Texts.of(json.loads(sys.argv[2]))).tolist()))
"""
    found = json.loads(python(code, trained("word_cnn").run, json.dumps(TEXTS)))
    np.testing.assert_allclose(found, by_formula(trained("word_cnn").model, np.tanh), atol=1e-4)
