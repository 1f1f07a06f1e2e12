"""The Python interface, as a notebook uses it, and configs on every command."""

import inspect
import json
import re
from pathlib import Path

import pandas
import polars
import pytest

import gramnet
from gramnet.config.models import Ngrams
from tests.conftest import make_rows, saved, write_rows

ROWS = [{"subject": row["text"][:12], "body": row["text"], "queue": row["label"]} for row in make_rows()]
CONFIG = {"model": "linear", "data": {"text": ["subject", "body"], "label": "queue"}}


def test_predict_takes_a_table_with_the_models_own_columns():
    classifier, frame = gramnet.train(CONFIG, data=ROWS), pandas.DataFrame(ROWS[:6], index=range(6, 0, -1))
    expected = classifier.predict_proba([f"{row['subject'].strip()}\n{row['body']}" for row in ROWS[:6]])
    for table in (frame, polars.DataFrame(ROWS[:6]), ROWS[:6], frame.to_dict("list")):
        assert (classifier.predict_proba(table) == expected).all()
    assert gramnet.predict(classifier.run, ROWS[0]) == classifier.predict(frame[["body"]])[:1] == ["zebra"]
    assert classifier.predict(frame[:0]) == []
    with pytest.raises(gramnet.InputError, match="no column 'subject'"):
        classifier.predict({"text": ["late"]})


def test_each_command_is_a_function_with_a_short_repr():
    frame = pandas.DataFrame(ROWS)
    classifier = gramnet.train(CONFIG, data=frame)
    results = [
        classifier,
        gramnet.evaluate(classifier, frame, {"data.label": "queue"}),
        gramnet.inspect(frame, config=CONFIG, ngrams=2),
        gramnet.explain(classifier),
        gramnet.explain(classifier.run, "late parcel " * 50),
        gramnet.compare(frame, ["linear", "dv_ngram"], {"data.text": ["body"]}, config=CONFIG),
        gramnet.export(classifier, "small", max_size="5KB", data=[row | {"body": f"{row['body']} x"} for row in ROWS]),
        gramnet.benchmark(write_rows(Path("rows.csv"), make_rows()), "linear"),
    ]
    assert (
        results[1].examples == results[2].examples == 240
        and results[4].label == "zebra"
        and len(results[5].models) == 2
    )
    assert results[6].size <= 5000 and results[7].rows[0].accuracy > 0.9
    assert max(len(repr(result)) for result in results) < 400


@pytest.mark.parametrize(
    "name",
    ["train", "evaluate", "predict", "explain", "inspect", "compare", "benchmark", "export", "load", "NgramVectorizer"],
)
def test_every_parameter_is_named_and_described(name):
    function = getattr(gramnet, name)
    assert re.findall(r"^ +(\w+): ", function.__doc__, re.MULTILINE) == list(inspect.signature(function).parameters)


def test_the_vectorizers_parameters_are_the_schemas():
    assert gramnet.NgramVectorizer().get_params() == dict(Ngrams())


def test_every_command_that_reads_data_takes_the_config(cli):
    Path("rows.csv").write_bytes(write_rows(Path("plain.csv"), ROWS).read_text().encode("utf-16"))
    data = CONFIG["data"] | {"source": "rows.csv", "encoding": "utf-16", "test_share": 0.2}
    config = saved("config.yaml", json.dumps(CONFIG | {"data": data}))
    assert json.loads(cli("train", config, "--out", "run", "--json").out)["test"]["accuracy"] > 0.9
    assert json.loads(cli("inspect", config, "--json").out)["examples"] == 240
    assert json.loads(cli("evaluate", "run", "--config", config, "--json", "--device", "cpu").out)["examples"] == 240
    printed = cli("predict", "run", "rows.csv", config, "--device=cpu")
    assert len(printed.out.splitlines()) == 241 and not printed.err
    assert json.loads(cli("compare", config, "--models", "linear", "--json", "--device", "cpu").out)["best"] == "linear"
    assert json.loads(cli("export", "run", config, "--out", "small", "--max-size", "9KB", "--json").out)["size"] <= 9000


def test_a_device_that_is_not_here(trained, cli, monkeypatch):
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    for command in ("predict", "explain"):
        assert "finds none here" in cli(command, trained("lstm").run, "--text", "late", "--device", "mps", status=2).err
