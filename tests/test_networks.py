"""Networks against their formulas, accelerators against their networks, and sparse optimisers against dense ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gramnet
from gramnet.config import Training, load_config
from gramnet.config.models import CharCnnSettings, LstmSettings, WordCnnSettings
from gramnet.models.fast import word_cnn_kernel
from gramnet.models.fast.agreement import accelerate
from gramnet.models.registry import build
from gramnet.models.runtime import outline
from gramnet.runtime.ragged import Ragged
from gramnet.runtime.torch_state import full_precision
from gramnet.text.encoders import CharEncoder, encode
from gramnet.text.texts import Texts
from gramnet.training.neural.optimizers import (
    EPSILON,
    RHO,
    RowAdadelta,
    RowAdagrad,
    clip_gradients,
    rate_share,
)
from tests import oracles
from tests.conftest import config_for, make_rows

PLAIN = {"dropout": 0, "token_dropout": 0}
WORDS = PLAIN | {"vector_dropout": 0, "dim": 12, "init_std": 0.5}
SETTINGS = [
    WordCnnSettings(**WORDS, filters=17, hidden=(40,)),
    WordCnnSettings(**WORDS, filters=3, kernel_sizes=(2, 1, 6), hidden=()),
    WordCnnSettings(**WORDS, filters=3, kernel_sizes=(1,), hidden=(4, 5)),
    CharCnnSettings(**PLAIN, filters=6, hidden=(9,), length=200),
    CharCnnSettings(**PLAIN, filters=6, hidden=(9, 5), length=330, pooling=(2,) * 6),
    LstmSettings(**WORDS, units=7),
    LstmSettings(**WORDS, units=7, layers=2, bidirectional=True),
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def batch(lengths, ids=71, seed=0):
    random = np.random.default_rng(seed)
    drawn = random.integers(1, ids, (len(lengths), max(*lengths, 1)))
    return torch.from_numpy(drawn * (np.arange(drawn.shape[1]) < np.array(lengths)[:, None]))


def plain(settings, device="cpu"):
    torch.manual_seed(0)
    network = build(settings, 71, 3)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if "bias" in name:  # with zero biases, blank frames would be zero and hide mistakes
                parameter.normal_(0.05, 0.1)
    return network.to(device)


def twins(settings, device="cpu"):
    assert accelerate(fast := plain(settings, device), settings)
    return fast, plain(settings, device)


def arrays(network):
    return {name: value.numpy() for name, value in network.state_dict().items()}


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: settings.name)
def test_forward_is_the_papers_formula(settings):
    network, ids = plain(settings), batch((9, 0, 1, 2, 40))
    expected = [getattr(oracles, settings.name)(settings, arrays(network), row[row > 0]) for row in ids.numpy()]
    np.testing.assert_allclose(network(ids).detach(), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", SETTINGS[:5], ids=lambda settings: settings.name)
@pytest.mark.parametrize(
    "lengths", [(9, 0, 1, 2, 40), (1, 1), (200, 3), (191, 185), (200, 90, 80, 9, 8, 7, 5, 2, 0, 0, 1)]
)
def test_an_accelerator_has_the_outputs_and_gradients_of_forward(settings, lengths, device):
    networks = twins(settings, device)
    ids, direction = batch(lengths).to(device), torch.randn(len(lengths), 3, device=device)
    with full_precision(torch.device(device)):
        outputs = [network(ids) for network in networks]
        for output in outputs:
            (output * direction).sum().backward()
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    gradients = [{name: p.grad for name, p in network.named_parameters()} for network in networks]
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-3)


def test_trimming_the_character_cnn_changes_nothing():
    fast, whole = (network.eval() for network in twins(SETTINGS[3]))

    @given(st.lists(st.integers(0, 200), min_size=1, max_size=3), st.booleans())
    def check(lengths, gradients):
        with torch.set_grad_enabled(gradients):  # prediction takes shortcuts of its own
            torch.testing.assert_close(fast(batch(lengths)), whole(batch(lengths)), atol=1e-5, rtol=1e-4)

    check()


@pytest.mark.parametrize("settings", SETTINGS[:3])
@pytest.mark.parametrize("table_bytes", [0, 1 << 30])
def test_the_word_cnn_kernel_matches_forward(settings, table_bytes, monkeypatch):
    monkeypatch.setattr(word_cnn_kernel, "TABLE_BYTES", table_bytes)
    network, lengths = plain(settings), np.array([9, 0, 1, 2, 40])
    ids, starts = batch(lengths), np.arange(5) * 40
    kernel = word_cnn_kernel.kernel_for(settings, arrays(network), 71, 3, trusted=False)
    scores = kernel.scores(Ragged(ids.numpy().reshape(-1).astype(np.int32), starts, starts + lengths))
    torch.testing.assert_close(torch.from_numpy(scores), network(ids), atol=1e-5, rtol=1e-4)


def test_the_kernel_is_trusted_without_torch_only_for_the_source_that_the_test_above_checks():
    assert word_cnn_kernel.source_digest() == word_cnn_kernel.CHECKED_DIGEST, "if that test passes, update the digest"


@pytest.mark.parametrize(
    "settings", [load_config(model=name).model.resolved(10**5) for name in ("word_cnn", "char_cnn")]
)
def test_the_default_networks_are_accelerated(settings):
    assert accelerate(outline(settings, 71, 3), settings)


def test_the_word_cnn_in_bf16_stays_close():
    (fast, whole), ids = twins(SETTINGS[0]), batch((9, 30))
    with torch.autocast("cpu", torch.bfloat16):
        scores = fast(ids)
    torch.testing.assert_close(scores.float(), whole(ids), atol=0.02, rtol=0.02)


@pytest.mark.parametrize(("hidden", "dropped"), [((), [12]), ((7, 5), [7, 5])])
def test_dropout_falls_on_kims_pooled_features_or_after_each_hidden_layer(hidden, dropped):
    network = plain(WordCnnSettings(**WORDS | {"dropout": 0.5}, filters=4, hidden=hidden))
    layers, ids, inputs = [*network.head.hidden, network.head.output], batch((9,)).repeat(4000, 1), []
    for layer in layers:
        layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].detach()))
    network.train()(ids)
    assert [x.shape[1] for x in inputs if x.std(0).max() > 1e-4] == dropped
    first = next(number for number, x in enumerate(inputs) if x.std(0).max() > 1e-4)
    network.eval()(ids[:1])
    noisy, whole = inputs[first], inputs[len(layers) + first]
    assert (noisy[:, whole[0] > 0] == 0).float().mean() == pytest.approx(0.5, abs=0.03)
    torch.testing.assert_close(noisy.amax(0), 2 * whole[0], atol=1e-4, rtol=1e-4)


def test_reverse_feeds_the_first_characters_last_to_first():
    encoder = CharEncoder(CharCnnSettings(alphabet="abcde", length=4, kernel_sizes=(1,), pooling=(1,), reverse=True))
    assert encode(encoder, Texts.of(["ab cde", "de"])).padded(4).tolist() == [[3, 0, 2, 1], [5, 4, 0, 0]]


@pytest.mark.parametrize("sparse", [False, True])
def test_clipping_is_torchs(sparse):
    ours, theirs = plain(SETTINGS[5]), plain(SETTINGS[5])
    ours.table.tuned.sparse = sparse
    for network in (ours, theirs):
        network(batch((9, 30))).square().sum().backward()
    clip_gradients(ours.parameters(), 0.01)
    assert torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.01) > 0.02
    torch.testing.assert_close([p.grad.to_dense() for p in ours.parameters()], [p.grad for p in theirs.parameters()])


def test_max_norm_bounds_each_classs_output_weights():
    weights = [
        gramnet.train(config_for("word_cnn", epochs=2, max_norm=most), data=make_rows()).model.weights[
            "head.output.weight"
        ]
        for most in (None, 0.3)
    ]
    free, bounded = np.linalg.norm(weights, axis=2)
    assert free.min() > 0.4 and bounded == pytest.approx([0.3] * 3, abs=1e-3)


def test_default_shapes():
    with torch.device("meta"):
        characters = build(CharCnnSettings(), 71, 4)
    assert characters.convolutions[0].weight.shape == (1000, 70, 7)
    assert characters.head.hidden[0].in_features == 1000 * 34
    assert [CharCnnSettings(pooling=(2,) * 6, length=length).frames for length in (1014, 2314)] == [13, 34]


@pytest.mark.parametrize(
    ("sparse", "dense"),
    [
        (RowAdadelta, lambda table, lr: torch.optim.Adadelta([table], lr, RHO, EPSILON)),
        (RowAdagrad, RowAdagrad),
    ],
)
def test_updating_only_the_touched_rows_equals_a_dense_update(sparse, dense):
    torch.manual_seed(0)
    start = torch.randn(20, 4)
    tables = [torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, sparse=flag) for flag in (True, False)]
    optimizers = [sparse(tables[0].weight, 0.7), dense(tables[1].weight, 0.7)]
    for _ in range(30):
        rows = torch.randperm(20)[:3]
        for table, optimizer in zip(tables, optimizers, strict=True):
            optimizer.zero_grad()
            table(rows).sin().sum().backward()
            optimizer.step()
    assert not torch.equal(tables[0].weight, start)
    torch.testing.assert_close(tables[0].weight, tables[1].weight, atol=1e-5, rtol=1e-4)


def test_schedules():
    linear = Training(epochs=10, warmup=0.1)
    assert [rate_share(linear, step, 10) for step in (0, 10, 55)] == pytest.approx([1 / 11, 1, 0.5])
    halving = Training(schedule="halving")
    assert [rate_share(halving, step, 10) for step in (29, 30, 10_000)] == [1, 0.5, 2**-10]
