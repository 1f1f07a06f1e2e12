"""gramnet inside other programs, and on unfriendly machines."""

import mmap
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import joblib
import numba
import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

import gramnet
from gramnet.config.kinds import MODELS
from gramnet.runtime import torch_state
from gramnet.runtime.jit import kernel
from gramnet.runtime.ragged import Ragged
from tests.conftest import config_for, make_rows, python

TEXTS = [row["text"] for row in make_rows(30, seed=1)]


@pytest.mark.parametrize("model", MODELS)
def test_read_only_arrays_give_the_same_predictions(trained, model):
    """joblib.Parallel hands a large model to its workers in this form too."""
    joblib.dump(trained(model), "model.joblib")
    found = joblib.load("model.joblib", mmap_mode="r").predict_proba(TEXTS)
    np.testing.assert_array_equal(found, trained(model).predict_proba(TEXTS))


def test_a_read_only_vectorizer():
    joblib.dump(vectorizer := gramnet.NgramVectorizer(stop_words=["the"]).fit(TEXTS), "vectorizer.joblib")
    assert (joblib.load("vectorizer.joblib", mmap_mode="r").transform(TEXTS) != vectorizer.transform(TEXTS)).nnz == 0


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_predict_stops_while_it_waits_for_input(name, trained):
    command = [sys.executable, "-m", "gramnet", "predict", trained("linear").run, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"late parcel\n" * 20_000)  # more than a pipe holds, so the command is reading by now
        process.stdin.flush()
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130


def test_a_forked_pool_predicts_after_its_parent_has(trained):
    code = """
import multiprocessing, sys, torch, gramnet
torch.set_num_threads(2)
classifier, texts = gramnet.load(sys.argv[1], "cpu"), ["late parcel " * 200] * 200
def predict(_):
    return classifier.predict(texts)
expected = predict(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(predict, [0]).get(60) == [expected], torch.get_num_threads())
"""
    assert python(code, trained("mean_vectors").run) == "True 2\n"


def test_kernels_work_with_nowhere_to_cache_them(monkeypatch):
    def double(x):
        return 2 * x

    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    compiled = kernel(double)
    assert compiled(2) == 4 and compiled.stats.cache_path is None


def test_a_mapped_file_is_not_charged_to_memory():
    with open("sparse", "w+b") as file:
        file.truncate(4 * mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES"))
        rows = Ragged.mapped(file, np.uint8, np.array([0, 3]))
    assert rows.flat().tolist() == [0, 0, 0] and not rows.values.flags.writeable
    Path("sparse").unlink()


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_prediction_stays_fp32_whatever_the_host_has_set(precision, trained, monkeypatch):
    classifier, backends = trained("char_cnn"), torch.backends
    expected, before = classifier.predict_proba(TEXTS), backends.fp32_precision
    operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.cuda.matmul, backends.cudnn.conv]
    monkeypatch.setattr(backends, "fp32_precision", precision)
    asked = [each.fp32_precision for each in operations]
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(classifier.predict_proba(TEXTS), expected)
    with torch_state.repeatable_cudnn(), torch_state.full_precision(torch.device("cpu")):
        with torch_state.full_precision(torch.device("cuda")):
            pass
        assert {each.fp32_precision for each in operations} <= {"ieee", "none"}
    assert [each.fp32_precision for each in operations] == asked
    assert gramnet.train(config_for("mean_vectors", epochs=1), data=make_rows(60)).labels == classifier.labels
    backends.fp32_precision = before
    assert backends.mkldnn.matmul.fp32_precision == before


def test_the_tokenizers_extra_admits_the_release_that_transformers_needs():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    assert "0.23.1" in Requirement(project["optional-dependencies"]["tokenizers"][0]).specifier
