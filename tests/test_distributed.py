"""Two real processes on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gramnet
from gramnet.runtime import ragged
from tests.conftest import SMALL, config_for, make_rows, write_rows
from tests.test_runs import scalars

# Each rank records the weights of the rows that it trains on. They are all different, so they tell the rows apart.
RECORDER = """
import json, os, sys
from gramnet.cli import main
from gramnet.training.neural import learner
seen, arrays = [], learner.batch_arrays
def recording(ids, targets, weights, share):
    seen.extend(weights.tolist() if share else [])
    return arrays(ids, targets, weights, share)
learner.batch_arrays = recording
status = main(sys.argv[1:])
json.dump(seen, open(f"seen-{os.environ['RANK']}.json", "w"))
sys.exit(status)
"""


def test_under_torchrun_every_row_is_seen_once_and_one_rank_writes(tmp_path):
    (tmp_path / "data").mkdir()
    held = [row | {"weight": 1} for row in make_rows(101, 1)]
    write_rows(
        tmp_path / "data/train.csv", [row | {"weight": 500 + i} for i, row in enumerate(make_rows(129))]
    )  # the last batch has one row
    for name in ("validation", "test"):
        write_rows(tmp_path / f"data/{name}.csv", held)
    Path("config.yaml").write_text(json.dumps(config_for("word_cnn", epochs=2, device="cpu")))
    Path("recorder.py").write_text(RECORDER)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run(
        [*torchrun, "recorder.py", "train", "config.yaml", "--data", "data", "--out", "run", "data.weight=weight"],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    seen = [json.loads(Path(f"seen-{rank}.json").read_text()) for rank in range(2)]
    assert np.unique(seen[0] + seen[1], return_counts=True)[1].tolist() == [2] * 129 and len(seen[1]) == 128
    assert done.stdout.count("The run is in") == len(list(Path("run").glob("events.*"))) == 1
    alone, best = gramnet.evaluate("run"), np.argmin(scalars("run", "validation/loss"))
    assert alone.examples == 101 and alone.accuracy == pytest.approx(scalars("run", "validation/accuracy")[best])


def test_devices_starts_its_own_workers_for_a_blend_with_a_sharded_linear_member(monkeypatch):
    monkeypatch.setattr(ragged, "IN_MEMORY_BYTES", 100)  # the worker then maps the texts from disk
    hashed = {"name": "linear", "hash_bits": 14, "tolerance": 0.01}
    rows = sorted(make_rows(301), key=lambda row: row["label"])
    config = config_for("blend", devices=2, device="cpu", epochs=4) | {
        "model": {"members": [SMALL["lstm"], hashed, "linear"]}
    }
    together, alone = (
        gramnet.train(config, data=rows),
        gramnet.train({"model": hashed, "training": {"refit": False}}, data=rows),
    )
    assert gramnet.evaluate(together).accuracy > 0.9
    texts = gramnet.text.texts.Texts.of([row["text"] for row in make_rows(50, 1)])
    assert np.abs(together.model.members[1].scores(texts) - alone.scores(texts)).mean() < 0.05
