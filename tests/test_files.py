"""Files as people save them, and the other kinds of source."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from pathlib import Path

import pandas
import polars
import pyarrow
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import gramnet
from gramnet import InputError, limits
from gramnet.runtime import files
from tests.conftest import read_rows as read
from tests.conftest import saved, write_rows

ROWS = [("late, again", "NA"), ('say "hi"', "007"), ("None", "1.0"), ("naïve; text\nover lines", "NA"), ("null", "007")]
DICTS = [{"text": text, "label": label} for text, label in ROWS]
PLAIN = [("late parcel again", "ham"), ("win a prize now", "spam"), ("see you at noon", "ham")]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv", "rows.txt"])
def test_any_separator_and_line_end(delimiter, end, name):
    assert read(write_rows(Path(name), DICTS, delimiter=delimiter, lineterminator=end, quoting=csv.QUOTE_ALL)) == ROWS


@given(
    st.lists(
        st.text("ab ,;\t\"\n'é", min_size=1, max_size=12).filter(lambda t: t == t.strip()), min_size=1, max_size=6
    ),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_writes_reads_back(texts, delimiter):
    rows = [{"label": "a", "text": text, "id": i} for i, text in enumerate(texts)]
    assert read(write_rows(Path("rows.csv"), rows, delimiter=delimiter)) == [(text, "a") for text in texts]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff TEXT , Label \n\n late parcel again , ham \n,\nwin a prize now,spam\n \nsee you at noon, ham",
        "Tickets, exported\n\nid,text,label,\n"
        "1,late parcel again,ham,\n2,win a prize now,spam,\n3,see you at noon,ham,\n",
        "sep=;\ntext;label\nlate parcel again;ham\nwin a prize now;spam\nsee you at noon;ham\n",
        "ham\tlate parcel again\nspam\twin a prize now\nham\tsee you at noon\n",
        "late parcel again,ham\nwin a prize now,spam\nsee you at noon,ham\n",
        "__label__ham late parcel again\n\n__label__spam win a prize now\nsee you at noon __label__ham\n",
    ],
)
def test_untidy_and_headerless_files(content):
    assert read(saved("rows.txt", content)) == read(saved("rows.txt.gz", gzip.compress(content.encode()))) == PLAIN


def test_json_lines_parquet_sheets_and_objects():
    polars.DataFrame(DICTS).write_parquet("rows.parquet")
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([("A title",), (), ("Text", "Label"), *ROWS]):
            sheet.write_row(number, 0, row)
    columns = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
    files = [write_rows(Path("rows.jsonl"), DICTS), "rows.parquet", "rows.xlsx"]
    for source in (*files, pandas.DataFrame(DICTS), polars.DataFrame(DICTS), DICTS, columns, {"train": DICTS}):
        assert read(source) == ROWS


def test_numbers_as_labels_stay_as_typed():
    lines = "".join(f'{{"text": "t", "label": {label}}}\n' for label in ("-1", "0", "1.50", "true"))
    assert [label for _, label in read(saved("rows.jsonl", lines))] == ["-1", "0", "1.50", "true"]
    assert read(pandas.DataFrame({"text": list("abc"), "label": [1, None, 2]})) == [("a", "1"), ("c", "2")]


def test_a_stray_quote_in_a_tsv_swallows_no_rows():
    rows = [('"opens here', "ham"), ("plain", "spam"), ('closes here"', "ham")]
    assert read(saved("rows.tsv", "".join(f"{label}\t{text}\n" for text, label in rows))) == rows


def test_a_bare_quote_shows_that_a_tsv_does_not_quote():
    assert read(saved("rows.tsv", 'text\tlabel\n"never"\ta\n5" screen\tb\n')) == [('"never"', "a"), ('5" screen', "b")]


def test_zhangs_layout_and_joined_columns():
    saved("zhang/classes.txt", "World\nSports\n")
    saved(
        "zhang/train.csv",
        '"1","A title","Some\\nwords here"\n"2","Big game","It was won"\n"1","More news","Of the day"\n',
    )
    assert read("zhang")[:2] == [("A title\nSome\\nwords here", "World"), ("Big game\nIt was won", "Sports")]
    assert read("zhang", "data.escaped_newlines=true")[0][0] == "A title\nSome\nwords here"
    assert read([{"a": "x", "b": "y", "c": "z"}], "data.text=[b,a]", "data.label=c") == [("y\nx", "z")]


def test_class_names_must_fit_the_numbers():
    saved("names.txt", "name\nWorld\nSports\n")
    with pytest.raises(InputError, match="line 3: the label 0 has no name.*1 to 3"):
        read(saved("zero.csv", "text,label\na,1\nb,0\n"), "data.classes=names.txt")
    read(saved("one.csv", "text,label\na,1\nb,2\n"), "data.classes=names.txt", notes=(notes := []))
    assert "No row has 'Sports'" in notes[0]


def test_a_folder_for_each_class():
    for number, (text, label) in enumerate(PLAIN):
        saved(f"mail/{label}/{number}.txt", text)
    saved("mail/ham/.DS_Store", b"\xff")
    assert sorted(read("mail")) == sorted(PLAIN)


def test_three_ways_to_write_several_labels():
    expected = [("one", ["a", "b"]), ("two", []), ("three", ["b"])]
    assert read([{"text": text, "label": labels} for text, labels in expected]) == expected
    assert read(saved("c.csv", """text,label\none,"['a', ""b""]"\ntwo,[]\nthree,['b']\n""")) == expected
    assert read(saved("a.csv", "text,label\none,a| b\ntwo,\nthree,b\n"), "data.label_separator=|") == expected
    assert read(saved("b.csv", "text,a,b\none,1,TRUE\ntwo,0,\nthree,no,x\n"), "data.label=[a,b]") == expected


def test_unlabelled_rows_are_counted():
    notes = []
    assert read(saved("rows.csv", "text,label\na,x\nb,\nc, \n"), notes=notes) == [("a", "x")]
    assert "2 of the 3 rows" in notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "body,topic\nhello there,a\nbye now,b\n", "no column 'text'.*'body', 'topic'.*data.text"),
        ("a.csv", "text,topic\nhi,a\n", "no column 'label'.*data.label"),
        ("a.csv", "text,label\nhi,a\nhi, there,b\n", "line 3 has 3 cells"),
        ("a.csv", 'text,label\nhi,a\n"open,b\nmore,a\n', "line 3: a quote is not closed.*data.quote"),
        ("a.csv", "text,label\nhi,a\ncafé,b\n".encode("latin-1"), "line 3 is not utf-8.*data.encoding"),
        ("a.csv", "text,label\nhi,a\n".encode("utf-16"), "line 1 is not utf-8.*data.encoding"),
        ("a.csv", "text,label\nhi,Spam\nho,spam.\n", "line 3: the label 'spam.' differs from 'Spam'.*similar_labels"),
        ("a.csv", "text,text,label\na,b,c\n", "2 columns named 'text'"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 50)[:-9], "truncated"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": \n', "line 2 is not a JSON object"),
        ("a.jsonl", '{"text": ["a"], "label": "b"}\n', "line 1: 'text' is .*not text"),
        ("a.json", '[{"text": "a", "label": "b"},\n{"text": }]', "line 2 is not a JSON object"),
        ("a.json", '[{"text": "a", "label": "b"},\n', "ends before its array does"),
        ("a.tar.gz", gzip.compress(bytes(257) + b"ustar"), "is a tar archive"),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": "b"}}', "orient='records'"),
        ("a.parquet", "text,label\n", "cannot be read as Parquet"),
        ("a.xlsx", "text,label\n", "cannot be read as a workbook"),
    ],
)
def test_bad_files_name_the_place_and_the_remedy(name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(name, content))


def test_the_remedies_work():
    assert read(saved("a.csv", "text,label\ncafé,b\n".encode("latin-1")), "data.encoding=latin-1") == [("café", "b")]
    similar = saved("b.csv", "text,label\nhi,Spam\nho,spam.\n")
    assert [label for _, label in read(similar, "data.similar_labels=merge")] == ["Spam", "Spam"]
    assert [label for _, label in read(similar, "data.similar_labels=keep")] == ["Spam", "spam."]
    assert read(saved("c.csv", '7,x,"open\n'), "data.columns=[id,label,text]", "data.quote=none") == [('"open', "x")]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("block", [7, 1 << 20])
def test_a_json_array_and_objects_over_several_lines(indent, block, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    assert read(saved("rows.json", json.dumps(DICTS, indent=indent))) == ROWS
    assert read(saved("jq.json", "\n".join(json.dumps(row, indent=indent) for row in DICTS))) == ROWS


def test_nested_fields():
    nested = [{"data": {"body": text}, "votes": [{"for": label}]} for text, label in ROWS]
    polars.DataFrame(nested).write_parquet("rows.parquet")
    for source in (nested, write_rows(Path("rows.jsonl"), nested), "rows.parquet"):
        assert read(source, "data.text=data.body", "data.label=votes.0.for") == ROWS
        with pytest.raises(InputError, match="no column 'text'.*'data.body'"):
            read(source)


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize("inner", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_every_compression(inner):
    polars.DataFrame(DICTS).write_parquet("rows.parquet")
    content = Path(inner if "parquet" in inner else write_rows(Path(inner), DICTS)).read_bytes()
    packed = {
        "BZ2": bz2.compress(content),
        "xz": lzma.compress(content),
        "zst": pyarrow.compress(content, "zstd", True),
    }
    packed["zip"] = zipped({f"folder/{inner}": content, f"__MACOSX/._{inner}": "junk"})
    for suffix, whole in packed.items():
        assert read(saved(f"{inner}.{suffix}", whole)) == read(saved("nameless", whole)) == ROWS
        with pytest.raises(InputError, match="truncated or damaged"):
            read(saved(f"{inner}.{suffix}", whole[:-30]))
    with pytest.raises(InputError, match="holds 'a.csv', 'b.csv', and not one file"):
        read(saved("two.zip", zipped({"a.csv": content, "b.csv": content})))


def test_one_column_has_no_separator(trained, cli):
    given = saved("in.csv", 'text\nparcel late ;)\nlate, late | again\n"a ""quoted"", text"\n')
    found = list(csv.reader(cli("predict", trained("linear").run, given).out.splitlines()))
    assert [row[0] for row in found] == ["text", "parcel late ;)", "late, late | again", 'a "quoted", text']


def test_a_splits_only_table_is_train_and_two_validation_splits_are_refused():
    assert read({"full": pandas.DataFrame(DICTS)}) == ROWS
    with pytest.raises(InputError, match="splits 'a', 'b', and none is train"):
        read({"a": pandas.DataFrame(DICTS), "b": polars.DataFrame(DICTS)})
    for folder, shard in (("plain", ""), ("sharded", "-00000-of-00001")):
        Path(folder).mkdir()
        for name in ("train", "validation", "dev"):
            write_rows(Path(folder, f"{name}{shard}.csv"), DICTS)
    for source in ("plain", "sharded", {"train": DICTS, "validation": DICTS, "dev": DICTS}):
        with pytest.raises(InputError, match="several validation splits"):
            read(source)


@pytest.mark.parametrize("before", ["text,label\n", "text,label\nhi,a\n", ""])
def test_too_long_a_text_is_named_as_the_cause(before, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 50)
    with pytest.raises(InputError, match=f"line {before.count(',') + 1}: a cell runs past the limit"):
        read(saved("rows.csv", f"{before}{'word ' * 20},a\n"))


@pytest.mark.parametrize("table", [pandas.DataFrame(DICTS), polars.DataFrame(DICTS), DICTS, {"text": ["a"]}])
def test_a_table_in_place_of_the_config_is_named_as_the_cause(table):
    with pytest.raises(InputError, match=r"looks like data.*train\(data="):
        gramnet.train(table)


def test_one_column_is_no_table():
    for column in (pandas.Series(["a"]), polars.Series(["a"])):
        with pytest.raises(InputError, match="Cannot read the Series as data"):
            read(column)


def test_a_mistyped_path_is_never_tried_on_the_hub():
    with pytest.raises(InputError, match="owner/data: no such file"):
        read("owner/data")


def test_limits(monkeypatch):
    assert len(read(saved("a.csv", f"text,label\n{'word ' * 200_000},a\n"))[0][0]) == 999_999
    monkeypatch.setattr(limits, "TEXT_BYTES", 10)
    monkeypatch.setattr(limits, "CLASSES", 2)
    with pytest.raises(InputError, match="line 1: the text has 11 bytes"):
        read(saved("b.jsonl", json.dumps({"text": "x" * 11, "label": "a"})))
    with pytest.raises(InputError, match="line 4: 'c' takes the labels past the limit"):
        read(saved("c.csv", "text,label\nx,a\nx,b\nx,c\n"))
