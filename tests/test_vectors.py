"""Pretrained vectors and the thesaurus."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gramnet
from gramnet.text.texts import Texts
from gramnet.text.thesaurus import Thesaurus
from gramnet.text.tokenizer import Tokenizer
from gramnet.text.vectors import load_vectors
from tests.conftest import FILLER, SMALL, TOPICS, config_for, make_rows

WORDS = ["the", "new york", "2", "naïve", "late"]
TABLE = (np.arange(15, dtype=np.float32).reshape(5, 3) - 7) / 4


def as_text(words, table):
    return "".join(f"{word} {' '.join(map(str, row))} \n" for word, row in zip(words, table, strict=True)).encode()


GLOVE = as_text(WORDS, TABLE)
BINARY = b"5 3\n" + b"".join(
    word.replace(" ", "_").encode() + b" " + row.tobytes() + b"\n" for word, row in zip(WORDS, TABLE, strict=True)
)


def load(content, name="vectors.txt", first=100):
    Path(name).write_bytes(content)
    return load_vectors(name, Tokenizer(), {"late"}, first)


@pytest.mark.parametrize("content", [GLOVE, b"5 3\n" + GLOVE, GLOVE.replace(b"\n", b"\r\n"), BINARY])
def test_every_format_gives_the_same_table(content):
    for vectors in (load(content), load(gzip.compress(content), "vectors.gz")):
        assert [word.replace("_", " ") for word in vectors.words] == WORDS
        np.testing.assert_array_equal(vectors.table, TABLE)
    assert load(content, first=1).words == ["the", "late"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GLOVE + b"short 1 2\n", "line 6 has 2 numbers after 'short'"),
        (GLOVE + b"long 1 2 3 4\n", "line 6 has 4 numbers"),
        (GLOVE + b"bad 1 x 3\n", "line 6 has something other than a number"),
        (GLOVE + b"bad 1 nan 3\n", "line 6 holds NaN"),
        (b"9 3\n" + GLOVE, "holds 5 vectors, but its first line promises 9"),
        (BINARY[:-5], "ends inside vector 5"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "a whole fastText model.*its .vec file"),
        (b"", "holds 0 vectors"),
    ],
)
def test_damaged_files_name_the_line(content, message):
    with pytest.raises(gramnet.InputError, match=message):
        load(content)


def topic_vectors():
    """Words of one topic share a direction, and each topic has a word that no training text has."""
    words = [*FILLER, *(word for label, own in TOPICS.items() for word in (*own, f"new{label}"))]
    table = np.random.default_rng(0).normal(0, 0.05, (len(words), 8)).astype(np.float32)
    table[len(FILLER) :, :3] += np.repeat(np.eye(3), 6, axis=0)
    return words, table


@pytest.mark.parametrize(
    ("model", "tuning"), [("word_cnn", "frozen"), ("word_cnn", "both"), ("lstm", "tuned"), ("mean_vectors", "frozen")]
)
def test_a_word_that_train_lacks_still_gets_its_vector(model, tuning, caplog):
    Path("vectors.txt").write_bytes(as_text(*topic_vectors()))
    run = gramnet.train(
        config_for(model), ["model.vectors=vectors.txt", f"model.tuning={tuning}"], data=make_rows()
    ).run
    Path("vectors.txt").unlink()
    classifier = gramnet.load(run)
    assert "coverage 100.0%" in caplog.text and classifier.model.settings.dim == 8
    assert classifier.predict([f"my new{label} new{label} new{label} is" for label in TOPICS]) == list(TOPICS)
    kept = classifier.model.weights["table.frozen" if tuning == "both" else "table.tuned.weight"]
    row = 2 + classifier.model.encoder.words.index("parcel")
    assert np.allclose(kept[row], topic_vectors()[1][len(FILLER)]) == (tuning != "tuned")


def hub_model():
    words, table = topic_vectors()
    pieces = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    pieces["vocab"] = {word: number for number, word in enumerate([*words, "[UNK]", "##s"])}
    Path("hub").mkdir()
    Path("hub/tokenizer.json").write_text(
        json.dumps(
            {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}, "model": pieces}
        )
    )
    safetensors.numpy.save_file(
        {"embeddings.word_embeddings.weight": np.pad(table, ((0, 2), (0, 0)))}, "hub/model.safetensors"
    )
    return "hub"


@pytest.mark.parametrize("model", ["word_cnn", "dv_ngram"])
def test_a_hub_models_tokenizer_and_token_table(model):
    run = gramnet.train(config_for(model), [f"model.vectors={hub_model()}"], data=make_rows()).run
    shutil.rmtree("hub")
    assert gramnet.evaluate(run).accuracy > 0.9
    assert model == "dv_ngram" or gramnet.load(run).predict(["RE\u00adFUNDS CARDS", "parcels couriers"]) == [
        "apple",
        "zebra",
    ]


MYTHES = "UTF-8\nlate|2\n(adj)|tardy|early (antonym)\n(adj)|belated (similar term)\nparcel|1\n(noun)|package\n"


def test_synonyms_are_seeded_and_drawn_geometrically():
    Path("th.dat").write_text(MYTHES)
    thesaurus, texts = Thesaurus("th.dat"), Texts.of(["Oh, Late!"] * 3000)
    changed = list(thesaurus.augment(texts, seed=0, epoch=0))
    assert changed == list(thesaurus.augment(texts, 0, 0)) != list(thesaurus.augment(texts, 0, 1))
    shares = [changed.count(f"Oh, {word}!") / 3000 for word in ("Late", "tardy", "belated")]
    assert shares == pytest.approx([1 / 2, 1 / 3, 1 / 6], abs=0.03) and sum(shares) == pytest.approx(1)


@pytest.mark.parametrize(
    ("content", "synonyms"),
    [
        (
            b"UTF-8\nauto|1\n-|Wagen (ugs.)|Fahrzeug (Oberbegriff)|(alte) Karre|nach ... fahren\n",
            ["Wagen", "Fahrzeug", "Karre"],
        ),
        ("ISO8859-2\nauto|2\n-|wóz (pot.)|pieszy (antonim)\nrower|1\n-|a\n-|b\n".encode("iso8859-2"), ["wóz"]),
        ("microsoft-cp1251\nда|2\n(антоним)|нет\n(синоним)|ага\n".encode("cp1251"), ["ага"]),
    ],
)
def test_other_languages_files_give_clean_synonyms(content, synonyms):
    Path("th.dat").write_bytes(content)
    assert Thesaurus("th.dat").synonyms[0] == synonyms


def test_the_thesaurus_changes_training_and_not_the_test_rows():
    Path("th.dat").write_text(MYTHES)
    plain, augmented = (
        gramnet.train(config_for("char_cnn", epochs=1, thesaurus=path), data=make_rows()) for path in (None, "th.dat")
    )
    assert not np.allclose(plain.predict_proba("package"), augmented.predict_proba("package"))
    assert (plain.run / "test/texts.bin").read_bytes() == (augmented.run / "test/texts.bin").read_bytes()


@pytest.mark.parametrize(
    ("setting", "remedy"), [("training.thesaurus=none.dat", "mythes-en-us"), ("model.vectors=none.txt", "GloVe")]
)
def test_a_missing_file_gets_its_remedy(setting, remedy):
    with pytest.raises(gramnet.InputError, match=f"no such file.*{remedy}"):
        gramnet.train({"model": SMALL["word_cnn"]}, [setting], data=make_rows())
