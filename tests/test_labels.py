"""A class that only reflects how a file was saved is read rightly, or stops the run. Honest labels just train."""

import json
import re
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramnet
from gramnet import InputError
from gramnet.label_sets import SetRules
from tests.conftest import FILLER, TOPICS, make_rows, read_rows, saved, write_rows


def table(cells):
    return [{"text": f"text number {i} here", "label": cell} for i, cell in enumerate(cells)]


def labels(cells, *words, name="rows.csv"):
    return [label for _, label in read_rows(write_rows(Path(name), table(cells)), *words)]


@pytest.mark.parametrize(
    "spell",
    [
        list,
        str,
        lambda row: str(np.array(row)),
        lambda row: str(np.array(row, float)),
        lambda row: repr(np.array(row, bool)),
        lambda row: [float(flag) for flag in row],
        lambda row: str(tuple(row)),
    ],
)
def test_a_one_or_a_zero_for_each_label(spell):
    cells = list(map(spell, ([1, 0, 1], [0, 1, 0], [0, 0, 0])))
    assert labels(cells, name="rows.jsonl") == labels(cells) == [["0", "2"], ["1"], []]
    assert labels(cells, f"data.classes={saved('names.txt', 'a' + chr(10) + 'b' + chr(10) + 'c')}")[0] == ["a", "c"]


def test_flags_are_told_from_class_numbers():
    assert labels([[0, 1], [1, 0]]) == [["1"], ["0"]]
    assert labels([[0, 1], [1], [0]]) == [["0", "1"], ["1"], ["0"]]
    assert labels(["1,0,1", "0,1,0"], "data.label_separator=,") == [["0", "2"], ["1"]]
    rows = [row | {"label": [i % 3]} for i, row in enumerate(make_rows(90))]
    result = gramnet.evaluate(gramnet.train(data=rows, model="linear"), table([[0, 1]]))
    assert [each.support for each in result.classes] == [1, 1, 0]


NAMES = st.lists(st.sampled_from(["a", "b c", "it's", "x,y", 'say "hi"', "\u597d"]), unique=True, max_size=3)


@given(
    st.lists(NAMES, max_size=4), st.sampled_from([str, json.dumps, tuple, set, np.array]), st.sampled_from([str, repr])
)
def test_lists_as_python_numpy_and_json_write_them(lists, form, spell):
    lists = [["a", "b c"], *lists]
    cells = [cell if isinstance(cell := form(names), str) else spell(cell) for names in lists]
    assert labels(cells) == list(map(sorted, lists))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[0, 4]", "[4]", "[]"], [["0", "4"], ["4"], []]),
        (["[ 0 12]", "[12]"], [["0", "12"], ["12"]]),
        (["[b]", "[a, b]", "[a b, a]"], [["b"], ["a", "b"], ["a", "a b"]]),
        (["{a,b}", "{b}", '{"a b",a}'], [["a", "b"], ["b"], ["a", "a b"]]),
        (["[np.str_('a'), np.int64(3)]", 'c("a", "b")'], [["3", "a"], ["a", "b"]]),
        (["{'a': 1.0, 'b': 0.0}", '{"a": true, "b": true}'], [["a"], ["a", "b"]]),
        (["<a><b>", "<b>", "[a][b]"], [["a", "b"], ["b"], ["a", "b"]]),
        (["WrappedArray(a, b)", "WrappedArray(b)", json.dumps('["a"]')], [["a", "b"], ["b"], ["a"]]),
        (["c(0, 2)", "0:1", "integer(0)", "[None]"], [["0", "2"], ["0", "1"], [], []]),
        (["a", '{"choices": ["a", "b"]}'], [["a"], ["a", "b"]]),
        (["['a', 'b']", "", "['b']"], [["a", "b"], [], ["b"]]),
    ],
)
def test_other_lists_in_cells(cells, expected):
    assert labels(cells) == expected


def test_spacys_cats():
    rows = [{"text": "one", "cats": {"a": 1.0, "b": 0.0}}, {"text": "two", "cats": {"a": 1.0, "b": 1.0}}]
    for words in ([], ["data.label=cats"]):
        assert read_rows(write_rows(Path("rows.jsonl"), rows), *words) == [("one", ["a"]), ("two", ["a", "b"])]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["billing", "login", "billing#login"], "line 4.*data.label_separator='#'.*data.similar_labels=keep"),
        (["a", "b", "a + b"], "label_separator='\\+'"),
        (["a", "b", "a/b"], "label_separator='/'"),
        (["a|urgent", "b|urgent", "a"], "label_separator='\\|'"),
        (["a, b", "b, c", "a, c"], "label_separator=','"),
        (["a", "b", "c", "a b", "b c", "a c"], "label_separator=' '"),
        (["1 0 1", "0 1 0", "1 1 0"], "label_separator=' '"),
        (["1", "2", "1,2"], "label_separator=','"),
        (["a", "b", "['a', 'b"], "part of a list"),
        (["b'a'", "b'b'"], "part of a list or an object"),
        (["110", "011", "100"], r"write it as \[1, 1, 0\]"),
        (["a", "b", "nan", "NULL"], "missing value"),
        (["a", "b", "#N/A"], "missing value"),
        (["a", "b", "\\N"], "missing value"),
    ],
)
def test_suspect_names_stop_the_run_unless_they_are_kept(cells, message):
    with pytest.raises(InputError, match=message):
        labels(cells)
    assert labels(cells, "data.similar_labels=keep") == cells


@pytest.mark.parametrize("both", ["a\nb", "a\\nb", "a\tb", "|a|b|", "a;b;", "#a #b", "[a;b]", ["a, b"]])
def test_the_separator_that_the_error_names_works(both):
    with pytest.raises(InputError) as stop:
        labels(["a", "b", both], name="rows.jsonl")
    setting = "=".join(re.search(r"(data.label_separator)='(.+?)'", str(stop.value)).groups())
    assert labels(["a", "b", both], setting, name="rows.jsonl") == [["a"], ["b"], ["a", "b"]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[0.2, 0.8], [0.9, 0.1]], "a score or a count"),
        ([[2, 0, 0], [0, 1, 3]], "a score or a count"),
        ([[1, 0, -1], [0, -1, 1]], "a score or a count"),
        ([[1, 0, 0], [0, 1]], "line 2.*3 1s and 0s"),
        ([{"name": "a"}], "data.label=label.name"),
        ([[{"name": "a"}]], "a name or a list of names"),
    ],
)
def test_lists_that_hold_no_labels(cells, message):
    with pytest.raises(InputError, match=message):
        labels(cells, name="rows.jsonl")


@pytest.mark.parametrize(
    "names",
    [
        ["C", "C#", "C++", "F#"],
        ["Sci/Tech", "Tech", "World"],
        ["1", "1.5", "2", "2.5", "5"],
        ["[removed]", "[deleted]", "spam"],
        ["+", "-", "+/-x", "0"],
        ["NA", "None", "null"],
        ["science", "fiction", "science fiction"],
        ["good", "bad", "very good", "very bad", "not good", "not bad"],
        ["billing/refund", "billing/other", "login/other", "billing"],
        ["Paris, France", "Lyon, France", "Q&A"],
        ["[0,10]", "(10,20]", "(20,30]"],
        ["[1, 5]", "[6, 10]"],
        ["de", "de-DE", "fr", "fr-FR", "es", "es-ES"],
        ["low", "medium", "high", "medium-high", "low-medium"],
        ["Hardware|Other", "Software|Other", "Software|Email"],
        ["(0, 10]", "(10, 20]", "(none)"],
        ["1-2", "1", "2", "10e5", "1000000"],
    ],
    ids=" ".join,
)
def test_honest_labels_need_no_setting(names):
    assert labels(names * 12) == names * 12


@pytest.mark.parametrize("twin", ["1.0", "01", "+1", "1,0", "1.000000e+00", "true", "'1'", "1\u200b", "__label__1"])
def test_two_spellings_of_one_number(twin):
    with pytest.raises(InputError, match="differs from '1'.*similar_labels=merge"):
        labels(["1", "2", twin])
    assert labels(["1", "2", twin], "data.similar_labels=merge") == ["1", "2", "1"]


def test_a_test_file_is_held_to_the_models_spellings():
    rows = [row | {"label": i % 3} for i, row in enumerate(make_rows(90))]
    classifier, floats = gramnet.train(data=rows, model="linear"), [r | {"label": f"{r['label']}.0"} for r in rows]
    for attempt in (lambda: gramnet.evaluate(classifier, floats), lambda: read_rows({"train": rows, "test": floats})):
        with pytest.raises(InputError, match="'0.0' differs from '0'"):
            attempt()
    assert gramnet.evaluate(classifier, floats, ["data.similar_labels=merge"]).accuracy > 0.9
    with pytest.raises(InputError, match="label_separator='#'"):
        gramnet.evaluate(classifier, table(["0", "0#1"]))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("text,label\n", "Total,90\n", []),
        ("text,label\n", "(90 rows),Total\n", []),
        ("text,label\n-----,-----\n", "", []),
        ("text,label\nstring,category\n", "", []),
        ("text,label\nPlease describe your problem,Category of the problem\n", "", []),
        ("text,label\n", "body,category\nlate parcel again,zebra\n", []),
        ("body,queue\n", "", ["data.columns=[text,label]"]),
    ],
)
def test_a_row_that_is_no_data(before, after, words):
    path = saved("rows.csv", before + "".join(f"{row['text']},{row['label']}\n" for row in make_rows(90)) + after)
    with pytest.raises(InputError, match="not like data. Delete that row"):
        read_rows(path, *words)
    assert len(read_rows(path, *words, "data.similar_labels=keep")) == 90 + len((before + after).splitlines()) - (
        not words
    )


def test_a_repeated_header_is_skipped_and_a_rare_class_is_not():
    content = write_rows(Path("a.csv"), [*make_rows(60), {"text": "just one", "label": "rare"}]).read_text()
    found = read_rows(saved("both.csv", content + "\ufeff" + content), notes=(notes := []))
    assert len(found) == 122 and {label for _, label in found} == {*TOPICS, "rare"}
    assert "line 63 repeats the header" in notes[0]


def test_prodigys_rejected_rows_are_left_out_and_counted(trained):
    rows = [row | {"answer": "accept"} for row in make_rows(30)]
    rows += [{"text": "late parcel", "label": "apple", "answer": answer} for answer in ("reject", "ignore")]
    assert len(read_rows(write_rows(Path("rows.jsonl"), rows), notes=(notes := []))) == 30
    assert notes[0].startswith("2 rows") and "'reject'" in notes[0]
    result = gramnet.evaluate(trained("linear"), "rows.jsonl")
    assert (result.examples, result.unlabelled) == (30, 2)
    assert len(read_rows("rows.jsonl", "data.label=answer")) == 32


def test_an_empty_cell_is_a_negative_and_a_null_is_unlabelled():
    assert labels(["a|b", "", None], "data.label_separator=|", name="rows.jsonl") == [["a", "b"], []]
    assert labels([["a"], "", None], name="rows.jsonl") == [["a"], []]
    flags = {"text": list("wxyz"), "a": [1, 0, None, 1], "b": [0, 0, None, None]}
    for source in (flags, pandas.DataFrame(flags)):
        assert read_rows(source, "data.label=[a,b]") == [("w", ["a"]), ("x", [])]
    ones = {"text": list("xyz"), "a": [1, None, None], "b": [None, 1, None]}
    assert read_rows(ones, "data.label=[a,b]") == [("x", ["a"]), ("y", ["b"])]


def test_a_label_that_always_stands_alone_is_never_predicted_with_another(cli):
    random, rows = np.random.default_rng(0), []
    for i in range(2000):  # the texts tell nothing
        others = random.random(4) < 0.5
        others[i % 4], clean = True, random.random() < 0.25
        flags = dict(zip("abcd", (others * (not clean)).tolist(), strict=True))
        rows.append({"text": " ".join(random.choice(FILLER, 8)), "clean": clean} | flags)
    path = write_rows(Path("rows.csv"), rows)
    printed = cli("train", "--data", path, "--model", "linear", "data.label=[clean,a,b,c,d]", "--out", "run")
    result, predicted = gramnet.evaluate("run"), gramnet.load("run").predict([row["text"] for row in rows])
    assert all(found == ["clean"] or (found and "clean" not in found) for found in predicted)
    assert result.accuracy >= result.majority_accuracy
    assert printed.err.count("no better than the majority baseline") == 1


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.sets(st.integers(0, 3)), st.booleans())
def test_every_chosen_set_keeps_the_rules(probabilities, alone, never_empty):
    (chosen,), (confidence,) = SetRules(tuple(alone), never_empty).choose(np.array([probabilities]), np.full(4, 0.3))
    assert chosen.sum() >= never_empty and (chosen.sum() == 1 or not chosen[list(alone)].any()) and 0 <= confidence <= 1
