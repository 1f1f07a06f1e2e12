"""The manual's examples, and the direction of imports."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gramnet.config import Config, load_config

ROOT = Path(__file__).parent.parent
LAYERS = ["errors", "printable", "limits", "config", "runtime", "text", "data", "models", "folder"]
LAYERS += ["label_sets", "classifier"]
LAYERS += [
    "evaluation",
    "training",
    "runs",
    "experiments",
    "deployment",
    "sklearn",
    "api",
    "cli",
    "__main__",
    "__init__",
]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.stem)
def test_the_examples_run_and_the_links_lead_somewhere(page):
    """Blocks marked sh are not run: they need a download, an install or the user's own data."""
    text = page.read_text("utf-8")
    shutil.copy(ROOT / "gramnet/data/sample/train.csv", "tickets.csv")
    shutil.copytree(ROOT / "configs", "configs")
    for name in ("train.py", "evaluate.py"):
        shutil.copy(ROOT / name, name)
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for language, name, code in re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text, re.MULTILINE | re.DOTALL):
        if name:
            Path(name).write_text(code)
        elif language == "bash":
            done = subprocess.run(["bash", "-ec", code], env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        elif language == "python":
            exec(code, {})
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            assert load_config("example.yaml") != Config()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()


def test_imports_point_one_way():
    for path in ROOT.glob("gramnet/**/*.py"):
        layer = path.relative_to(ROOT / "gramnet").parts[0].removesuffix(".py")
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert all(
            LAYERS.index(name.split(".")[1]) <= LAYERS.index(layer) for name in imported if name.startswith("gramnet.")
        )
        assert layer == "training" or not any(name.startswith("lightning") for name in imported)
