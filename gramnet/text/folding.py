"""Token rules 2: texts that look the same become the same. This is Unicode's NFKC_Casefold, and a little more."""

import re
import unicodedata

# Unicode's Default_Ignorable_Code_Point, without the joiner: soft hyphens, zero-width and direction marks, selectors.
_IGNORABLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200c\u200e\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_INVISIBLE = re.compile(f"[{_IGNORABLE}]+")
_EMOJI = "[\u2194\u2195\u2600-\u27bf\u2b1b\U0001f300-\U0001faff]"
_JOINERS = re.compile(f"((?<={_EMOJI})\u200d(?=\u200d*{_EMOJI}))?\u200d*")  # between two emoji, one of them shows
_PLAIN = {"\u2018": "'", "\u2019": "'", "\u02bc": "'", "\u201c": '"', "\u201d": '"', "\u2010": "-"}
_PLAIN |= {"\r\n": "\n", "\r": "\n"}
_CASELESS = {"\u0131": "i", "i\u0307": "i"}  # Turkish has two letters i, and others' capitals do not keep them apart


def visible(text: str) -> str:
    text = _INVISIBLE.sub("", text)
    return _JOINERS.sub(r"\1", text) if "\u200d" in text else text


def fold(text: str, lowercase: bool) -> str:
    text = unicodedata.normalize("NFKD", visible(text).replace("\u00b4", "'"))  # an accent typed as an apostrophe
    text = text.casefold() if lowercase else text
    for old, new in (*_PLAIN.items(), *(_CASELESS.items() if lowercase else ())):
        text = text.replace(old, new)
    return unicodedata.normalize("NFKC", text)
