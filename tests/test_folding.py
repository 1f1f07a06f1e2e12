"""Texts that look the same get the same tokens."""

import unicodedata

import numpy as np
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

import gramnet
from gramnet.config.kinds import MODELS
from gramnet.config.models import Casing, Tokenizing
from gramnet.evaluation.explain import explain
from gramnet.text.characters import spell
from gramnet.text.folding import fold, visible
from gramnet.text.hashing import copy_keys
from gramnet.text.texts import Texts
from gramnet.text.tokenizer import Tokenizer
from tests.conftest import make_rows
from tests.test_tokenizer import split

INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u2060\u202e\ufeff\ufe0f\u034f\U000e0041"
WORDS = [
    "late",
    "parcel",
    "refund",
    "login",
    "invoice",
    "stra\u00dfe",
    "k\u0131r\u0131k",
    "\u03bf\u03b4\u03cc\u03c2",
    "caf\u00e9",
    ":)",
    "3.5",
    "don't",
]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("refund", "re\u00adfund"),
        ("k\u0131r\u0131k", "KIRIK"),
        ("iade", "\u0130ADE"),
        ("Stra\u00dfe", "STRASSE"),
        ("fine...", "\ufb01ne\u2026"),
        ("free", "\U0001d41f\U0001d42b\U0001d41e\U0001d41e"),
        ("don't e-mail", "don\u00b4t e\u2011mail"),
        ("\u2764", "\u2764\ufe0f"),
        ("\u30ac", "\uff76\uff9e"),
    ],
)
def test_examples(one, other):
    assert split(Tokenizer(), one) == split(Tokenizer(), other)
    assert (
        split(Tokenizer(Tokenizing(token_rules=1)), one) != split(Tokenizer(Tokenizing(token_rules=1)), other)
        or "\u0130" in other
    )
    assert len(set(copy_keys(Texts.of([one, other])))) == 1


def test_the_invisible_characters_are_unicodes():
    everything = "".join(map(chr, [*range(0x20000), *range(0xE0000, 0xE1100)]))
    assert visible(everything) == regex.sub(r"\p{Default_Ignorable_Code_Point}", "", everything)


TRICKY = "aJI\u0130\u00df\u01f0\u030c\u0307\u0345\u0391\u3131\u314f\u11a8\uff76\uff9e"
TRICKY += "\u0e33\u094d\u093c\ufb01\u00a8 \r\n\u200d\u00ad\u2764\U0001f525"


@settings(max_examples=300)
@given(st.lists(st.text(st.sampled_from(TRICKY) | st.characters(codec="utf-8"), max_size=6), max_size=3), st.booleans())
def test_the_table_of_characters_agrees_with_folding_whole_texts(texts, lowercase):
    chars, offsets = (packed := Texts.of(texts)).characters(Casing(lowercase=lowercase))
    found = [spell(chars[start:end]) for start, end in zip(offsets, offsets[1:], strict=False)]
    assert found == [fold(text, lowercase).strip() for text in packed]


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=25)
@given(words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=5), draw=st.randoms(use_true_random=False))
def test_invisible_characters_and_case_change_no_prediction(trained, model, words, draw):
    text = " ".join(words)
    cased = unicodedata.normalize(draw.choice(["NFC", "NFD"]), draw.choice([str.upper, str.title, str])(text))
    hidden = "".join(draw.choice(INVISIBLE) * (draw.random() < 0.3) + char for char in f" {cased} ")
    np.testing.assert_array_equal(*map(trained(model).predict_proba, (text, hidden)))


def test_turkish_in_capitals():
    topics = {"a": ["k\u0131r\u0131k"], "b": ["iade"], "c": ["stra\u00dfe"]}
    classifier = gramnet.train(data=make_rows(60, topics=topics), model="linear")
    assert classifier.predict(["KIRIK", "\u0130ADE", "STRASSE"]) == ["a", "b", "c"]


def test_spans_are_places_in_the_text_as_it_was_written(trained):
    found = explain(trained("linear"), "\ufb01\ufb01\u2026 gro\u00df re\u00adfund")
    assert found.label == "apple" and found.spans[0].text == "re\u00adfund"
