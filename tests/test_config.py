import re
from pathlib import Path

import pytest

from gramnet import InputError
from gramnet.config import Config, dump_config, load_config
from gramnet.config.kinds import MODELS
from gramnet.config.models import Ngrams
from gramnet.evaluation.published import ERRORS, paper_row
from gramnet.experiments.benchmark import named_configs
from tests.conftest import python

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_load_and_round_trip(path):
    Path("again.yaml").write_text(dump_config(config := load_config(path)))
    assert load_config("again.yaml") == config


def test_the_tables_hold_the_papers_rows():
    zhang = dict(named_configs([str(ROOT / "configs/tables/zhang.yaml")], [], None))
    kim = dict(named_configs([str(ROOT / "configs/tables/kim_vectors.yaml")], ["model.vectors=any"], None))
    assert set(zhang) == set(ERRORS["ag_news"]) - {"fastText"} and len(kim) == 3
    assert all(paper_row(config) == name for name, config in (zhang | kim).items())
    assert len(zhang["Sm. Full Conv."].model.alphabet) == len(zhang["Sm. Conv."].model.alphabet) + 26 == 96


def test_overrides():
    words = [
        "training.learning_rate=1e-3",
        "data.text=[a,b]",
        "data.label=no",
        "data.separator=|",
        "model.members.0.filters=7",
    ]
    config = load_config({"training": {"epochs": 2}}, words)
    assert (config.training.learning_rate, config.training.epochs, config.model.members[0].filters) == (0.001, 2, 7)
    assert (config.data.text, config.data.label, config.data.separator) == (("a", "b"), ("no",), "|")
    assert load_config(ROOT / "configs/char_cnn_small.yaml", model="lstm").model == MODELS["lstm"]()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {name: word_cnn, filter: 5}", "unknown key 'model.filter'. Did you mean 'model.filters'"),
        ("trainig: {}", "Did you mean 'training'"),
        ("epochs: 3", "Did you mean 'training.epochs'"),
        ("model: {name: lstm, epochs: 3}", "Did you mean 'training.epochs'"),
        ("model: {members: [{name: linear, ngram: 2}]}", "Did you mean 'model.members.0.ngrams'"),
        ("model: {filters: 5}", "model.members.0.filters"),
        ("model: {name: wordcnn}", "Did you mean 'word_cnn'"),
        ("model: {name: os.system}", "is no model"),
        ("model: {name: linear, method: tree}", "model.method is 'tree', but it should be 'nbsvm'"),
        ("training: {epochs: many}", "training.epochs is 'many'"),
        ("model: {name: word_cnn, filters: 99999999}", "less than or equal to 65536"),
        ("model: {name: char_cnn, length: 20}", "leaves no frames"),
        ("data: {encoding: rot13}", "no known encoding"),
        ("data: {text: [body, label]}", "both text and label"),
        ("training: {seed: 1}\ntraining: {seed: 2}", "'training' is set twice.*line 2"),
        ("data: [", "not valid YAML"),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("text,label", "pass it with --data"),
    ],
)
def test_mistakes_name_the_key_and_the_remedy(text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config("bad.yaml")


def test_help_and_a_typo_load_nothing_heavy():
    code = """
import contextlib, sys
from gramnet.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
print("pydantic" in sys.modules, main(["train", "training.epoch=3"]), {"torch", "numpy"} & set(sys.modules))
"""
    assert python(code).endswith("False 2 set()\n")


def test_the_manual_lists_exactly_the_keys_of_the_schema():
    sections = [Config.model_fields[name].annotation for name in ("data", "training", "decision")]
    keys = {key for section in (*sections, *MODELS.values(), Ngrams) for key in section.model_fields}
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/configuration.md").read_text("utf-8"), re.MULTILINE)
    assert {key for cell in first_cells for key in re.findall(r"`(\w+)`", cell)} == keys
