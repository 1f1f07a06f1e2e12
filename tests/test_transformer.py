"""`transformer` and `hybrid`, on tiny random encoders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gramnet
from gramnet.config import load_config
from gramnet.models.pretrained import read_tokenizer
from gramnet.models.transformer import Transformer
from gramnet.runs.plan import prepare
from gramnet.text.subwords import SubwordEncoder
from gramnet.text.texts import Texts
from gramnet.training.neural import encoder_choice, transformer
from gramnet.training.progress import Progress
from tests.conftest import ENCODER, SMALL, WORDS, config_for, make_rows, python, scalars
from tests.encoders import tiny_encoder

SHA = "0123456789abcdef0123456789abcdef01234567"


def planned(model, *words, rows=None):
    progress = Progress()
    return prepare(
        load_config({"model": model}, words, data=rows or make_rows()), progress
    ).config.model, progress.notes


def test_a_long_text_keeps_its_start_and_its_end():
    short, whole = (SubwordEncoder(read_tokenizer(Path(ENCODER))[0], "", limit) for limit in (9, 10**4))

    @given(st.lists(st.sampled_from(WORDS), max_size=8), st.sampled_from([1, 2, 200]))
    def check(words, times):
        texts = Texts.of([" ".join(words * times)])
        ids = whole.whole(texts)[0].tolist()
        assert short.whole(texts)[0].tolist() == (ids if len(ids) <= 9 else ids[:4] + ids[-5:])

    check()


@pytest.mark.parametrize(("words", "first"), [("frozen_layers=1", "layer.1."), ("tune_embeddings=true", "word_emb")])
def test_exactly_the_tuned_weights_get_a_gradient(words, first):
    network = Transformer(planned(SMALL["transformer"], f"model.{words}")[0], 3)
    network.freeze()
    network(torch.tensor([[3, 9, 8, 4], [3, 7, 4, 0]])).square().sum().backward()
    tuned = dict(network.named_parameters())
    assert first in next(iter(tuned)) and all(
        weight.grad.any() for name, weight in tuned.items() if "key.b" not in name
    )
    assert network.state_dict().keys() == tuned.keys()


def test_a_saved_model_needs_no_encoder_and_no_torch():
    encoder, texts = shutil.copytree(ENCODER, "mine"), ["late parcel", "", "refund " * 500]
    trained = gramnet.train(config_for("transformer", epochs=2), [f"model.encoder={encoder}"], data=make_rows())
    shutil.rmtree(encoder)
    code = """
import gramnet, json, sys
print(json.dumps(gramnet.load(sys.argv[1]).predict_proba(sys.argv[2:]).tolist()))
assert not {"torch", "transformers", "onnx"} & sys.modules.keys()
"""
    assert json.loads(python(code, trained.run, *texts)) == trained.predict_proba(texts).tolist()
    assert trained.model.cut_short(Texts.of(texts)).tolist() == [False, False, True]
    assert len(scalars(trained.run, "validation/loss")) == 2
    with pytest.raises(gramnet.InputError, match="no pretrained encoder"):
        gramnet.train(None, [f"training.init_from={trained.run}"], data=make_rows())


def test_int8_is_measured_and_is_given_up_where_it_costs_too_much(trained, monkeypatch, caplog):
    small = trained("transformer").model
    monkeypatch.setattr(transformer, "MOST_INT8_REGRET", -1)
    exact = gramnet.train(config_for("transformer"), data=make_rows(360)).model
    assert "It is saved in fp32" in caplog.text and small.settings.int8 and not exact.settings.int8
    assert b"MatMulInteger" in small.graph and b"MatMulInteger" not in exact.graph
    scores = [model.scores(Texts.of(["late parcel", "ok"])) for model in (small, exact)]
    assert 0 < np.abs(scores[0] - scores[1]).max() < 0.1 * np.abs(scores[1]).max()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["model.token_budget=3500"], "to 195 of 195 rows, for 2 of 6 epochs"),
        (["model.token_budget=800", "model.tuning=frozen"], "holds the frozen transformer to 100 of 195 rows."),
    ],
)
def test_the_run_says_when_the_budget_bites(words, said, caplog):
    gramnet.train(config_for("transformer"), words, data=make_rows())
    assert said in caplog.text


def test_hybrid_tries_what_the_size_suggests_and_keeps_one(monkeypatch, caplog):
    def tunings(*words, rows):
        return [each.tuning for each in planned(SMALL["hybrid"], *words, rows=make_rows(rows))[0].members[1:]]

    assert [tunings(rows=count) for count in (90, 900, 1500)] == [["frozen"], ["frozen", "tuned"], ["tuned"]]
    assert tunings("model.tuning=tuned", rows=90) == ["tuned"]
    monkeypatch.setattr(encoder_choice, "TUNED_ROWS", 10)
    both = gramnet.train(config_for("hybrid", epochs=1), data=make_rows())
    assert [each.name for each in both.model.settings.members] == ["linear", "transformer"]
    assert "the validation rows prefer" in caplog.text and "hybrid is likely" not in caplog.text


def test_a_hybrid_resumes_from_elsewhere_and_its_config_takes_overrides(data, monkeypatch):
    shutil.copytree(ENCODER, "mine")
    members = "model.members=[linear, {name: transformer, training: {epochs: 1}}]"
    run = gramnet.train(
        None, ["model.encoder=mine", "model.dropout=0.1", members], data=data, model="hybrid"
    ).run.absolute()
    plan = prepare(load_config(run / "config.yaml", ["model.dropout=0", "model.tuning=tuned"]), Progress())
    assert [(each.dropout, each.tuning) for each in plan.config.model.members[1:]] == [(0, "tuned")]
    monkeypatch.chdir(run)
    assert gramnet.train(out=run, resume=True).model.settings.members[1].dropout == 0.1
    both = planned(SMALL["hybrid"], "model.members=[transformer, {name: transformer, pooling: first}]")[0]
    assert [each.pooling for each in both.members] == ["mean", "first"]


def test_a_runs_config_does_not_carry_settled_values_to_another_model_or_encoder(trained):
    own = trained("transformer").run / "config.yaml"
    assert load_config(own, ["model.tuning=tuned"]).training.epochs == 6
    assert load_config(own, ["training.epochs=2", "model.tuning=frozen"]).training.model_dump(
        include={"epochs", "learning_rate"}
    ) == {"epochs": 2, "learning_rate": None}
    assert load_config(trained("blend").run / "config.yaml", model="hybrid").training.learning_rate is None
    assert load_config(own).model.pooling and load_config(own, ["model.encoder=other"]).model.pooling is None


def test_texts_that_are_not_english_get_the_multilingual_encoder(monkeypatch):
    monkeypatch.setattr(encoder_choice, "ENGLISH", {"tuned": ENCODER})
    monkeypatch.setattr(encoder_choice, "MULTILINGUAL", other := tiny_encoder(Path("other").absolute(), ["paket"]))
    assert planned("transformer")[0].encoder == ENCODER
    for word in ("Lieferungsverspätung", "包裹延误" * 5):
        rows = [row | {"text": f"{word} {i}"} for i, row in enumerate(make_rows(30))]
        settings, notes = planned("transformer", rows=rows)
        assert settings.encoder == other and any("do not read as English" in note for note in notes)
    assert "knows only" in planned(SMALL["transformer"], rows=rows)[1][-1]


def test_the_hub_revision_is_recorded_and_no_network_names_the_remedy(monkeypatch):
    import huggingface_hub

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("cache").absolute()))
    with pytest.raises(gramnet.InputError, match="hf download intfloat/e5-small-v2 .* --model blend"):
        planned("transformer")
    shutil.copytree(ENCODER, (repository := Path("cache/models--intfloat--e5-small-v2")) / "snapshots" / SHA)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(SHA)
    settings = planned("transformer")[0]
    assert (settings.encoder, settings.revision, settings.prefix) == ("hf:intfloat/e5-small-v2", SHA, "query: ")


def test_code_that_comes_with_an_encoder_never_runs():
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    for kind in ("bert", "own"):
        tiny_encoder(kind, WORDS, model_type=kind, auto_map=own, _attn_implementation_internal="someone/kernel")
        Path(kind, "own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    assert (
        Transformer(planned("transformer", "model.encoder=bert")[0], 3).backbone.config._attn_implementation == "sdpa"
    )
    with pytest.raises(gramnet.InputError, match="never runs code"):
        planned("transformer", "model.encoder=own")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("lost", "word", "message"),
    [
        ("config.json", "", "write hf:owner/name"),
        ("vocab.txt", "", "has no tokenizer"),
        ("model.safetensors", "", "cannot be read"),
        ("", "model.encoder=larger", "resize_token_embeddings"),
        ("", "model.frozen_layers=3", "has 2 layers"),
    ],
)
def test_an_encoder_that_cannot_serve_is_refused_before_any_training(lost, word, message):
    shutil.copytree(ENCODER, "mine", ignore=lambda *_: [lost])
    Path(shutil.copytree(ENCODER, "larger"), "vocab.txt").write_text(Path(ENCODER, "vocab.txt").read_text() + "\nmore")
    with pytest.raises(gramnet.InputError, match=message):
        planned("hybrid", "model.encoder=mine", "model.tuning=tuned", *word.split())
