"""Two real processes on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gramnet
from gramnet.runs.launch import _free_port
from gramnet.runtime import ragged
from tests.conftest import SMALL, config_for, make_rows, scalars, write_rows

# Each rank records the weights of the rows that it trains on. They are all different, so they tell the rows apart.
RECORDER = """
import json, os, sys
from gramnet.cli import main
from gramnet.training.neural.data import TrainingLoader
seen, batch = [], TrainingLoader.batch
def recording(loader, ids, rows):
    made = batch(loader, ids, rows)
    seen.extend(round(weight * max(len(rows), loader.size / 2), 4) for weight in made.weights.tolist() if weight)
    return made
TrainingLoader.batch = recording
status = main(sys.argv[1:])
json.dump(seen, open(f"seen-{os.environ['RANK']}.json", "w"))
sys.exit(status)
"""


def together(commands):
    """All their standard output."""
    local = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(words, env=local | env, **pipes) for words, env in commands]
    try:
        printed = [process.communicate(timeout=200) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], printed
    return "".join(out for out, _ in printed)


def test_srun_without_ntasks_per_node(data):
    slurm = {"NTASKS": "2", "STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "1", "JOB_NAME": "job", "NODELIST": "127.0.0.1"}
    shared = {f"SLURM_{name}": value for name, value in slurm.items()} | {"MASTER_PORT": str(_free_port())}
    words = [sys.executable, "-m", "gramnet", "train", "--data", data, "--model", "mean_vectors", "--out", "run"]
    words += ["training.devices=2", "training.epochs=2", "training.device=cpu"]
    printed = together([(words, shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"])
    assert printed.count("The run is in") == 1 and gramnet.evaluate("run").accuracy > 0.9


def test_on_two_nodes_every_row_is_seen_once_and_one_rank_writes(tmp_path):
    (tmp_path / "data").mkdir()
    held = [row | {"weight": 1} for row in make_rows(101, 1)]
    write_rows(
        tmp_path / "data/train.csv", [row | {"weight": 500 + i} for i, row in enumerate(make_rows(129))]
    )  # the last batch has one row
    for name in ("validation", "test"):
        write_rows(tmp_path / f"data/{name}.csv", held)
    Path("config.yaml").write_text(json.dumps(config_for("word_cnn", epochs=2, device="cpu")))
    Path("recorder.py").write_text(RECORDER)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={_free_port()}"]
    words = ["recorder.py", "train", "config.yaml", "--data", "data", "--out", "run", "data.weight=weight"]
    printed = together([([*torchrun, f"--node-rank={node}", *words], {}) for node in range(2)])
    seen = [json.loads(Path(f"seen-{rank}.json").read_text()) for rank in range(2)]
    assert np.unique(seen[0] + seen[1], return_counts=True)[1].tolist() == [2] * 129 and len(seen[1]) == 128
    assert printed.count("The run is in") == len(list(Path("run").glob("events.*"))) == 1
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
