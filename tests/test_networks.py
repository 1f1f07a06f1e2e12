"""Each network against its textbook form, and the sparse optimisers against dense ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.textbook import TEXTBOOK
from gramnet.config import Training
from gramnet.config.models import CharCnn, Lstm, WordCnn
from gramnet.models import module_of, word_cnn_kernel
from gramnet.runtime.ragged import Ragged
from gramnet.training.neural.optimizers import EPSILON, RHO, RowAdadelta, RowAdagrad, make_optimizers, rate_share
from gramnet.training.neural.step import Stepper, batch_arrays

PLAIN = {"dropout": 0, "token_dropout": 0}
WORDS = PLAIN | {"vector_dropout": 0, "dim": 12, "init_std": 0.5}
SETTINGS = [
    WordCnn(**WORDS, filters=17, hidden=(40,)),
    WordCnn(**WORDS, filters=3, kernel_sizes=(2, 1, 6), hidden=()),
    WordCnn(**WORDS, filters=3, kernel_sizes=(1,), hidden=(4, 5)),
    CharCnn(**PLAIN, filters=6, hidden=(9,), length=200),
    CharCnn(**PLAIN, filters=6, hidden=(9, 5), length=330, pooling=(2,) * 6),
    Lstm(**WORDS, units=7),
    Lstm(**WORDS, units=7, layers=2, bidirectional=True),
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def batch(lengths, ids=71, seed=0):
    random = np.random.default_rng(seed)
    drawn = random.integers(1, ids, (len(lengths), max(*lengths, 1)))
    return torch.from_numpy(drawn * (np.arange(drawn.shape[1]) < np.array(lengths)[:, None]))


def twins(settings, device="cpu"):
    torch.manual_seed(0)
    ours, textbook = module_of(settings).Network(settings, 71, 3), TEXTBOOK[settings.name](settings, 71, 3)
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            if "bias" in name:  # with zero biases, blank frames would be zero and hide mistakes
                parameter.normal_(0.05, 0.1)
    textbook.load_state_dict(textbook.translate(ours.state_dict()))
    return ours.to(device), textbook.to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: settings.name)
@pytest.mark.parametrize("lengths", [(9, 0, 1, 2, 40), (1, 1), (200, 3), (191, 185)])
def test_outputs_and_gradients_match_the_textbook(settings, lengths, device):
    ours, textbook = twins(settings, device)
    ids, direction = batch(lengths).to(device), torch.randn(len(lengths), 3, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        outputs = [network(ids) for network in (ours, textbook)]
        for output in outputs:
            (output * direction).sum().backward()
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    gradients = textbook.translate({name: parameter.grad for name, parameter in ours.named_parameters()})
    torch.testing.assert_close(
        gradients, {name: p.grad for name, p in textbook.named_parameters()}, atol=2e-5, rtol=1e-3
    )
    assert all(gradient.any() for gradient in gradients.values()) or max(lengths) == 1


@given(st.lists(st.integers(0, 200), min_size=1, max_size=3))
def test_trimming_the_character_cnn_changes_nothing(lengths):
    ours, textbook = twins(SETTINGS[3])
    ours.eval()
    for gradients in (True, False):  # prediction takes shortcuts of its own
        with torch.set_grad_enabled(gradients):
            torch.testing.assert_close(ours(batch(lengths)), textbook(batch(lengths)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("settings", SETTINGS[:3])
@pytest.mark.parametrize("table_bytes", [0, 1 << 30])
def test_the_word_cnn_kernel_and_its_dense_form_match_the_textbook(settings, table_bytes, monkeypatch):
    monkeypatch.setattr(word_cnn_kernel, "TABLE_BYTES", table_bytes)
    (ours, textbook), lengths = twins(settings), np.array([9, 0, 1, 2, 40])
    ids, starts = batch(lengths), np.arange(5) * 40
    kernel = word_cnn_kernel.WordCnnKernel(settings, {k: v.numpy() for k, v in ours.state_dict().items()}, 71, 3)
    scores = kernel.scores(Ragged(ids.numpy().reshape(-1).astype(np.int32), starts, starts + lengths))
    torch.testing.assert_close(torch.from_numpy(scores), textbook(ids), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(ours.head((ours.convolve(ids) + ours.bias).relu()), textbook(ids), atol=1e-5, rtol=1e-4)


def test_the_word_cnn_in_bf16_stays_close():
    (ours, textbook), ids = twins(SETTINGS[0]), batch((9, 30))
    with torch.autocast("cpu", torch.bfloat16):
        scores = ours(ids)
    torch.testing.assert_close(scores.float(), textbook(ids), atol=0.02, rtol=0.02)


def test_default_shapes():
    with torch.device("meta"):
        characters = module_of(CharCnn()).Network(CharCnn(), 71, 4)
    assert characters.convolutions[0].weight.shape == (1000, 70, 7)
    assert characters.head.hidden[0].in_features == 1000 * 34
    assert [CharCnn(pooling=(2,) * 6, length=length).frames for length in (1014, 2314)] == [13, 34]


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


@pytest.mark.cuda
@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[3], SETTINGS[6]], ids=lambda settings: settings.name)
@pytest.mark.parametrize("optimizer", ["adamw", "adadelta", "sgd"])
def test_a_replayed_graph_makes_the_same_updates(settings, optimizer):
    training = Training(optimizer=optimizer, precision="fp32", clip_norm=5, max_norm=3).resolved(settings, 1000)
    device, losses = torch.device("cuda"), []
    for graphed in (True, False):
        network = twins(settings, "cuda")[0]
        step = Stepper(network, make_optimizers(network, training, device), training, device, alone=graphed)
        batches = [
            batch_arrays(batch((8 + 4 * (i % 2), 3), seed=i).numpy(), np.array([0, 2]), None, 0.5) for i in range(12)
        ]
        losses.append(torch.stack([step(*arrays, 1 - i / 12) for i, arrays in enumerate(batches)]))
        assert (step.graphs is not None and all(step.graphs.values())) == graphed
    torch.testing.assert_close(*losses, atol=2e-3, rtol=2e-3)
