"""Classes that only reflect how a file was saved. They show in the set of labels, and not in any one cell."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gramnet.data.label_cells import BRACKETED, NUMBER
from gramnet.data.labels import LabelReader
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.text.texts import Texts

_KEEP = "If it is a class of its own, set data.similar_labels=keep."
_STRUCTURE = re.compile(r"""^([\[{(]\s*(u?['"]|[\[{(])|\w+\(\[|b'.*'$|\[.* \.\.\.,? .*\]$)|['"][\]}]$""", re.DOTALL)
_FAILED_CELL = re.compile(r"\\N|<NA>|NaT|\[object Object\]|#(N/[AD]|NV|[A-Z][A-Z/0]+[!?])")
_NULLS, _OTHER_NULLS = {"nan", "null"}, {"na", "n/a", "none"}  # the others are common as honest labels
_JOINT = re.compile(r"(?<=\S)(\\[nt]|\s*[^\w\s()\[\]{}'\"]+\s*|_+|\s+and\s+|\s+)(?=\S)")
_LIST_MARKS, _NAME_MARKS = ("|", ";", ",", "#"), ("-", "_", ".", ":", " ", " and ")  # the second often stand in a name
_COLUMN_NAME = re.compile("labels?|class|category|target|topic|intent|tags?|sentiment|queue")
_TOTAL = re.compile(r"(grand |sub-?)?total|sum|summe|gesamt|totale?s?|count|合计|总计|合計|\(?\d+ (rows?|records?).*")


def check_names(reader: LabelReader) -> None:
    """The labels that the reader did not know beforehand."""
    if reader.data.similar_labels == "keep" or len(reader.data.label) > 1:
        return
    others = [name.lower() for name in reader.names if name.lower() not in _NULLS]
    for name, seen in reader.sightings.items():
        start = f"{seen.place}: the label {listing([name])}"
        if _FAILED_CELL.fullmatch(name) or (
            name.lower() in _NULLS and len(others) > 1 and not _OTHER_NULLS & set(others)
        ):
            raise InputError(f"{start} is how a program writes a missing value. Empty those cells. {_KEEP}")
        if _STRUCTURE.search(name) or (reader.lists and BRACKETED.fullmatch(name) and name[1:-1] in reader.numbers):
            raise InputError(
                f"{start} looks like part of a list or an object, and not a name. "
                f'Write a name, or a list such as ["a", "b"]. {_KEEP}'
            )
    if found := _joined(reader.names, list(reader.sightings)):
        name, joint = found[0], found[1].replace("\n", "\\n").replace("\t", "\\t")
        raise InputError(
            f"{reader.sightings[name].place}: the label {listing([name])} looks like several, joined by '{joint}'. "
            f"If so, set data.label_separator='{joint}'. {_KEEP}"
        )
    new = list(reader.sightings)
    bits = len(new) > 2 and all(re.fullmatch(rf"[01]{{{max(len(new[0]), 3)}}}", name) for name in new)
    if bits and min(new).startswith("0"):
        raise InputError(
            f"{reader.sightings[new[0]].place}: the label {listing(new[:1])} looks like a 1 or a 0 for each of several "
            f"labels. If so, write it as {list(map(int, new[0]))}. {_KEEP}"
        )


def check_strays(reader: LabelReader, texts: Texts, rows: Array, keys: Array, targets: Array) -> None:
    """A class of one odd row among full classes, such as a total or a second header.

    `rows` are the labelled ones among all `texts`, with their copy `keys` and `targets`.
    """
    sizes = targets.sum(0) if targets.ndim == 2 else np.bincount(targets, minlength=len(reader.names))
    if reader.data.similar_labels == "keep" or len(reader.data.label) > 1 or not (sizes >= 10).any():
        return
    usual = [texts[row] for row in rows[:: -(-len(rows) // 50)].tolist()]
    words, lettered = np.median([len(text.split()) for text in usual]), np.mean(list(map(_has_letters, usual)))
    numbered = {name: bool(re.fullmatch(NUMBER, name)) for name in reader.names}
    wordy = {name for name in reader.names if " " in name}
    numbers, few = sum(numbered.values()), sizes <= sizes.max() // 5
    if few.sum() > max(len(sizes) // 4, 2):  # a long tail of rare classes, in which one row proves nothing
        few[:] = False
    for name, seen in reader.sightings.items():
        number, text = reader.numbers[name], texts[seen.row].casefold()
        unlike = len(numbered) > 2 and (numbers if numbered[name] else len(numbered) - numbers) == 1
        unlike |= name in wordy and len(wordy) == 1 and len(name.split()) > 2
        total = len(text.split()) <= 4 and any(_TOTAL.fullmatch(each.rstrip(": ")) for each in (text, name.casefold()))
        odd = lettered > 0.9 and not _has_letters(text) and text.isascii()
        odd |= (seen.first or seen.last) and unlike
        odd |= len(text.split()) == 1 and words > 2 and (seen.first or bool(_COLUMN_NAME.fullmatch(name.casefold())))
        if (total or odd and few[number]) and sizes[number] <= 20:
            own = keys[targets[:, number] if targets.ndim == 2 else targets == number]
            if len(set(own.tolist())) == 1:
                raise InputError(
                    f"{seen.place}: the label {listing([name])} belongs only to the text {listing([texts[seen.row]])}, "
                    f"which looks like a header, a total or a rule, and not like data. Delete that row. {_KEEP}"
                )


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _joined(names: Sequence[str], new: Sequence[str]) -> tuple[str, str] | None:
    """A new name that is made of others, and what joins them. `Sci/Tech`, `C#` and `1.5` are not."""
    bare = {name: name[1:-1] if BRACKETED.fullmatch(name) else name.lstrip("|;,#").rstrip("|;,") for name in names}
    joints = Counter(
        joint.strip(" ") if joint.strip(" ") not in ("", "and") else joint
        for name in new
        for joint in dict.fromkeys(_JOINT.findall(bare[name]))
    )
    for joint, _ in joints.most_common(20):
        weak = joint in _NAME_MARKS
        spell = str if weak else str.casefold  # "de-DE" is not "de" twice
        alone = set(map(spell, bare.values()))
        split = {name: [spell(part.strip()) for part in bare[name].split(joint)] for name in names}
        split = {
            name: parts
            for name, parts in split.items()
            if len(parts) > 1 and all(parts) and not re.fullmatch(r"-?\d+([.:-]\d+)+", name)
        }
        made = [name for name, parts in split.items() if alone.issuperset(parts)]
        later = Counter(part for parts in split.values() for part in set(parts[1:]))
        leading = alone | {parts[0] for parts in split.values()}
        if weak:  # "science fiction" may stand beside both its words
            few_words = len(later) < len(split) and leading >= later.keys() >= leading - alone  # in many orders
            made = list(split) if few_words and joint == " " else made
            made = made if len(made) >= max(len(names) / 8, 3) else []
        elif joint in _LIST_MARKS:  # here a label need not also stand alone
            made += [
                name
                for name, (first, *rest) in split.items()
                if any(part in leading or (later[part] > 1 and first in alone) for part in rest)
            ]
        if name := next((name for name in made if name in new), None):
            return name, joint
    return None
