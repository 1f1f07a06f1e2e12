"""Which device `auto` takes, with mocks for the devices that a test machine lacks."""

import threading
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import gramnet
from gramnet.config import load_config
from gramnet.runs.run import run
from gramnet.runtime import devices
from tests.conftest import config_for, make_rows
from tests.test_resume import Crash


@pytest.fixture
def mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for name in ("get_rng_state", "set_rng_state", "manual_seed"):
        monkeypatch.setattr(torch.mps, name, Mock())


def test_a_card_that_torch_has_no_kernels_for(monkeypatch):
    for name, value in {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "compute_120"]}.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=value))
    monkeypatch.setattr(torch.cuda, "get_device_capability", Mock(side_effect=[(6, 1), (6, 1), (8, 6)]))
    assert devices.choose_device("auto", 1, (told := []).append).type == "cpu" and "sm_61" in told[0]
    with pytest.raises(gramnet.InputError, match="no kernels for this card"):
        devices.choose_device("cuda")
    assert devices.choose_device("auto").type == "cuda"


def test_mps_is_not_shared_and_is_seeded_and_locked(mps):
    assert [devices.choose_device("auto", processes).type for processes in (1, 2)] == ["mps", "cpu"]
    with pytest.raises(gramnet.InputError, match="cannot be shared by the 2 processes"):
        devices.choose_device("mps", 2)
    with torch.random.fork_rng([]):
        devices.seed_generators(torch.device("mps"), 7)
    torch.mps.manual_seed.assert_called_once_with(7)
    assert isinstance(devices.one_at_a_time(torch.device("mps")), type(threading.Lock()))


@pytest.mark.parametrize("fault", ["failed there", "outputs differ", "gradients of"])
def test_auto_leaves_a_device_that_fails_or_differs(fault, mps, monkeypatch, caplog):
    results = devices._results

    def on_a_poor_device(network, ids, device, gradients):
        found = results(network, ids, torch.device("cpu"), gradients)
        if device.type != "cpu" and fault == "failed there":
            raise RuntimeError("no such operator")
        wrong = "outputs" if "outputs" in fault else list(found)[-1]
        return found if device.type == "cpu" else found | {wrong: 1.1 * found[wrong]}

    monkeypatch.setattr(devices, "_results", on_a_poor_device)
    checked, plain = (
        gramnet.train(config_for("lstm", epochs=1, device=each), data=make_rows()) for each in ("auto", "cpu")
    )
    np.testing.assert_array_equal(checked.predict_proba("late"), plain.predict_proba("late"))
    assert "Using the CPU, and not the mps device" in caplog.text and fault in caplog.text


@pytest.mark.parametrize("model", ["word_cnn", "char_cnn", "lstm"])
def test_a_sound_device_passes(model, trained):
    from gramnet.models.runtime import load_network, probe_ids

    own = trained(model).model
    network, ids = (
        load_network(own.settings, own.weights, own.encoder.size, 3),
        probe_ids(own.settings, own.encoder.size, 160),
    )
    assert devices.disagreement(network, ids, torch.device("cpu"), gradients=True) is None
    assert "failed there" in devices.disagreement(network, ids, torch.device("meta"), gradients=True)


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["word_cnn", "char_cnn", "lstm", "mean_vectors", "transformer", "hybrid"])
def test_a_model_trained_on_a_gpu_scores_alike_on_a_cpu(model, data):
    classifier, texts = (
        gramnet.train(config_for(model, device="cuda"), data=data),
        [row["text"] for row in make_rows(30, 1)],
    )
    np.testing.assert_allclose(
        gramnet.load(classifier.run, "cpu").predict_proba(texts), classifier.predict_proba(texts), atol=1e-4
    )
    assert gramnet.evaluate(classifier).accuracy > 0.8


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["word_cnn", "char_cnn", "lstm", "transformer"])
def test_a_run_on_a_gpu_resumes_to_the_same_weights(model, data):
    config = load_config(config_for(model, epochs=3, batch_size=32, checkpoint_seconds=0), data=data)
    gramnet.train(config, out="whole")
    with pytest.raises(ZeroDivisionError):
        run(config, "broken", True, False, Crash(9))
    texts = [row["text"] for row in make_rows(30, 1)]
    resumed = gramnet.train(out="broken", resume=True).predict_proba(texts)
    np.testing.assert_allclose(resumed, gramnet.load("whole").predict_proba(texts), atol=2e-3)
