import unicodedata

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from gramnet.config.models import Tokenizing
from gramnet.errors import InputError
from gramnet.text.hashing import KeyIndex, copy_keys, hash_words
from gramnet.text.texts import Texts
from gramnet.text.tokenizer import Tokenizer

# The rules as a pattern, for the characters that the property test draws from.
WORD = r"[\p{Latin}\p{Devanagari}\p{Nd}\p{M}]"
PATTERN = regex.compile(
    rf"(?!\p{{M}}){WORD}(?:{WORD}|'(?=\p{{L}})(?={WORD})|(?<=\d)[.,](?=\d))*"
    rf"|[:;=][-'^]?[)(\][]|(?:[:;=][-'^]?[dpo/|]|<3)(?!{WORD}|/)"
    r"|(?P<mark>[\p{P}<=^|])(?P=mark)*|[^\s\p{M}]\p{M}*"
)


def split(tokenizer, text):
    tokens = tokenizer(Texts.of([text]))
    return tokenizer.words(tokens, np.arange(len(tokens.hashes)))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Late AGAIN!!!!! :( 3.5 stars, don\u2019t", ["late", "again", "!!!", ":(", "3.5", "stars", ",", "don't"]),
        ("किताब अच्छी है", ["किताब", "अच्छी", "है"]),
        ("好差 iPhone手机です", ["好", "差", "iphone", "手", "机", "で", "す"]),
        ("👍🏽👎 👨\u200d👩\u200d👧 🇫🇷🇩🇪", ["👍🏽", "👎", "👨\u200d👩\u200d👧", "🇫🇷", "🇩🇪"]),
        (":-) :D <3 re:play http://x", [":-)", ":d", "<3", "re", ":", "play", "http", ":", "//", "x"]),
        ("Cafe\u0301\u00a0ＡＢ 한국어 말", ["café", "ab", "한국어", "말"]),
        (" \n\t", []),
    ],
)
def test_examples(text, tokens):
    assert split(Tokenizer(), text) == tokens


@given(st.text("adPé13 \n.,':;-)(/!<कि好👍", max_size=40))
def test_the_scanner_follows_the_pattern(text):
    found = PATTERN.finditer(unicodedata.normalize("NFC", text).lower())
    assert split(Tokenizer(), text) == [match[0][:3] if match["mark"] else match[0] for match in found]


@given(st.lists(st.text(max_size=30), max_size=6))
def test_a_token_hashes_as_its_spelling_whatever_its_neighbours(texts):
    tokenizer = Tokenizer()
    words = [word for text in texts for word in split(tokenizer, text)]
    assert tokenizer(Texts.of(texts)).hashes.tolist() == hash_words(words).tolist()


def test_the_hash_is_the_one_that_the_format_names():
    state = 0xCBF29CE484222325
    for char in "cat好":
        state = (state ^ ord(char)) * 0x100000001B3 % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> shift) * factor % 2**64
    assert hash_words(["cat好"]).tolist() == [state]


@given(st.lists(st.lists(st.integers(0, 300), max_size=80), max_size=5))
def test_the_key_index_is_a_dict(batches):
    index, expected = KeyIndex(), {}
    for batch in batches:
        keys = [key << 4 for key in batch]  # so that many share a slot
        assert index.find(np.array(keys, np.uint64)).tolist() == [expected.get(key, -1) for key in keys]
        assert index.add(np.array(keys, np.uint64)).tolist() == [
            expected.setdefault(key, len(expected)) for key in keys
        ]
    assert index.keys().tolist() == list(expected)


def test_copies_differ_only_in_case_spacing_or_punctuation():
    same = copy_keys(Texts.of(["Late parcel!", " late  PARCEL", "late, parcel..."]))
    different = copy_keys(Texts.of(["1 star", "5 star", "👍", "👎", ":)", ":(", "好", "差", ""]))
    assert len(set(same)) == 1 and len(set(different)) == 9


def test_case_stems_and_lemmas():
    assert split(Tokenizer(Tokenizing(lowercase=False)), "Cats") == ["Cats"]
    assert split(Tokenizer(Tokenizing(stem="english")), "Cats running") == ["cat", "run"]
    assert split(Tokenizer(Tokenizing(lemmatize="en")), "Cats were mice") == ["cat", "be", "mouse"]
    with pytest.raises(InputError, match="Did you mean 'english'"):
        Tokenizer(Tokenizing(stem="englsh"))
