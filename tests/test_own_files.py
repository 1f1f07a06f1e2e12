"""gramnet removes or replaces only what it wrote, never its own input, and opens a pipe once."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest

import gramnet
from tests.conftest import SMALL, contents, make_rows, saved, write_rows
from tests.test_vectors import as_text, topic_vectors

LINEAR = ["--model", "linear"]


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
@pytest.mark.parametrize("whose", ["saved", "another tool's"])
def test_a_project_folder_is_no_run(flag, whose, trained, cli, data):
    trained("linear").save("project/model") if whose == "saved" else saved("project/model/model.json", '{"layers": 2}')
    shutil.copy(trained("linear").run / "config.yaml", "project")
    for name in ("checkpoint/run.json", "checkpoint/train.pt", "metrics.json", "test/labels.json"):
        saved(f"project/{name}", '{"mine": 1}')
    before = contents("project")
    assert "not a run's" in cli("train", "--data", data, *LINEAR, "--out", "project", flag, status=2).err
    assert contents("project") == before


def test_overwriting_a_run_leaves_other_files_and_none_of_the_old_rows(cli, data):
    words = ["train", "--data", data, "--out", "run", "--overwrite"]
    cli(*words, "model.members=[linear]", "decision.target_precision=0.7")
    names = ["checkpoint/mine.pt", "checkpoint/0-linear.finished/notes", "test/test_it.py", ".draft.partial"]
    names += ["events.out.tfevents.1.host", "model/mine-0123456789abcdef.onnx"]
    mine = {Path(saved(f"run/{name}", "mine")) for name in names}
    cli(*words, *LINEAR, "data.test_share=0")
    after = contents("run")
    assert {path for path, content in after.items() if content == b"mine"} == mine
    assert not [path for path in after if path.name in ("texts.bin", "rows.npz")]
    assert len(list(Path("run").glob("events.*"))) == 2 and len(list(Path("run").rglob("*.safetensors"))) == 1
    Path("run/metrics.json").write_text(json.dumps(json.loads(Path("run/metrics.json").read_bytes()), indent=2))
    cli(*words, *LINEAR)


@pytest.mark.parametrize("name", ["metrics.json", "config.yaml", "holdout/labels.json", "checkpoint/train.pt"])
def test_a_file_of_the_users_that_has_one_of_a_runs_names_stays(name, trained, cli, data):
    shutil.copytree(trained("linear").run, "run", ignore=shutil.ignore_patterns("checkpoint"))
    saved(f"run/{name}", '{"mine": 1}')
    before = contents("run")
    assert name in cli("train", "--data", data, *LINEAR, "--out", "run", "--overwrite", status=2).err
    assert contents("run") == before


def test_a_runs_model_is_not_replaced_by_saving_exporting_or_continuing(trained, cli, data):
    shutil.copytree(trained("word_cnn").run, "run")
    Path("link").symlink_to("run/model")
    before = contents("run")
    for target in ("run", "run/model", "link", "run/test/../model"):
        with pytest.raises(gramnet.InputError, match="holds the original"):
            trained("linear").save(target)
        cli("export", trained("linear").run, "--out", target, status=2)
    assert (
        "init_from" in cli("train", "--data", data, "training.init_from=run", "--out=run", "--overwrite", status=2).err
    )
    for name in ("metrics.json", "model/model.json", "test/labels.json"):
        cli("predict", trained("linear").run, data, "--out", f"run/{name}", status=2)
    assert contents("run") == before


def test_an_output_never_replaces_an_input(trained, cli):
    run, path = trained("linear").run, saved("rows/test.csv", "A title\n\ntext,label\nlate parcel,zebra\n")
    Path("link.csv").symlink_to(path)
    os.link(path, "twin.csv")
    shutil.copy(path, "rows.html")
    before = contents(".")
    for source, out in ((path, path), (path, "link.csv"), (path, "twin.csv"), ("rows", path)):
        assert "also this command's input" in cli("predict", run, source, "--out", out, status=2).err
    cli("evaluate", run, "--data", "rows.html", "--report", "rows.html", status=2)
    assert contents(".") == before


def test_a_replaced_file_keeps_its_mode_and_its_links(trained, cli, data):
    Path(saved("out.csv", "old")).chmod(0o640)
    Path("link.csv").symlink_to("out.csv")
    cli("predict", trained("linear").run, data, "--out", "link.csv")
    assert Path("link.csv").is_symlink() and "prediction" in Path("out.csv").read_text()
    assert Path("out.csv").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("words", "name"), [(["benchmark", "--configs"], "results.csv"), (["compare", "--models"], "comparison.json")]
)
def test_a_table_of_results_does_not_replace_someone_elses(words, name, cli, data):
    saved(name, "mine")
    assert "not written by gramnet" in cli(*words, "linear", "--data", data, "--out", ".", status=2).err
    assert Path(name).read_text() == "mine"


@pytest.fixture
def piped():
    """A name such as the shell's `<(...)` gives."""
    ends = []

    def make(content):
        reading, writing = os.pipe()
        ends.append(reading)

        def fill():
            with open(writing, "wb") as pipe:
                pipe.write(content)

        threading.Thread(target=fill, daemon=True).start()
        return f"/dev/fd/{reading}"

    yield make
    for end in ends:
        os.close(end)


def test_every_row_of_a_pipe_is_read(piped, trained, cli):
    rows, run = make_rows(2000), trained("linear").run
    table, lines = write_rows(Path("rows.csv"), rows).read_bytes(), "".join(f"{row['text']}\n" for row in rows).encode()
    assert cli("predict", run, piped(lines)).out == cli("predict", run, saved("lines.txt", lines)).out
    assert json.loads(cli("evaluate", run, "--data", piped(table), "--json").out)["examples"] == 2000
    cli("train", piped(b"model: linear"), "--data", piped(table), "--out", "run")
    assert sum(json.loads(Path("run/metrics.json").read_bytes())["rows"].values()) == 2000
    found = json.loads(cli("benchmark", "--data", piped(table), "--configs", "linear", "--seeds", 2, "--json").out)
    assert found["rows"][0]["runs"] == 2


def test_vectors_from_a_pipe_serve_the_refit_too(piped):
    model = SMALL["mean_vectors"] | {"vectors": piped(as_text(*topic_vectors()))}
    assert (
        "newzebra" in gramnet.train({"model": model, "training": {"epochs": 1}}, data=make_rows()).model.encoder.words
    )
