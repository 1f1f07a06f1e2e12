"""Fitting a transformer: within its budget of tokens, and into the form that ships."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gramnet.config.models import TransformerSettings
from gramnet.data.rows import Rows
from gramnet.data.splits import Splits
from gramnet.errors import InputError
from gramnet.evaluation.calibration import fit_scale, quick_scores, regrets
from gramnet.models.network import CPU_CELLS, score_in_batches
from gramnet.models.pretrained import encoder_folder, read_tokenizer
from gramnet.models.runtime import probe_ids
from gramnet.models.transformer import Probe, Transformer
from gramnet.models.transformer_export import fp32_graph, int8_graph
from gramnet.models.transformer_graph import TransformerModel
from gramnet.runtime import devices
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.runtime.torch_state import full_precision
from gramnet.text.cache import encode_all
from gramnet.text.subwords import SubwordEncoder
from gramnet.training.job import Fitted, Job
from gramnet.training.neural.fit import Stages, on_device

RATE, RATE_WIDTH = 1.5e-4, 384  # a wider encoder needs a lower rate
WATCHED_TOKENS = 50_000  # of the validation rows, which are scored after each epoch and to measure int8
FROZEN_ROWS = 500_000  # whose vectors are held in memory
MOST_INT8_REGRET = 0.005
SAMPLE_BYTES = 1 << 20


def fit(settings: TransformerSettings, splits: Splits, job: Job) -> Fitted:
    folder, classes = encoder_folder(settings.encoder or "", settings.revision), len(splits.labels)
    encoder = SubwordEncoder(read_tokenizer(folder)[0], settings.prefix or "", settings.max_tokens)
    length = encode_all(encoder, settings, splits.train.texts.sample(SAMPLE_BYTES)).lengths.mean()
    job = replace(job, training=job.training.resolved(settings, len(splits.train), splits.rows.multilabel))
    chosen, job = _within_budget(settings, len(splits.train), length, job)
    both = splits.both.take(np.concatenate([chosen, np.arange(len(splits.train), len(splits.both))]))
    rows = both.take(slice(len(chosen)))
    watched = splits.validation.take(slice(None, None, int(len(splits.validation) * length / WATCHED_TOKENS) + 1))
    with on_device(classes, job) as stages:
        torch.default_generator.manual_seed(job.training.seed)
        network = Transformer(settings, classes, attention="eager")  # which is the form that can be traced
        _check_graph(network, encoder, classes)
        stages.try_device(network, probe_ids(settings, encoder.size, encoder.limit))
        if settings.tuning == "frozen":
            first, last = _fit_head(network, encoder, both, len(rows), stages)
        else:
            first, last = _tune(network, encoder, rows, watched, both, stages)
        network.load_state_dict(first, strict=False)
        model, scores = _shipped(network, encoder, rows, watched, splits.validation, stages)
        if last is not first:
            network.load_state_dict(last, strict=False)
            graph = fp32_graph(network)
            model = TransformerModel(
                model.settings, encoder, int8_graph(graph) if model.settings.int8 else graph, classes
            )
    return Fitted(model, scores)


def _within_budget(settings: TransformerSettings, rows: int, length: float, job: Job) -> tuple[Array, Job]:
    """The rows to train on, and the job with its epochs, which go first. `length` is a text's mean tokens."""
    tuned, asked = settings.tuning == "tuned", job.training.epochs or 1
    affordable = max(int(settings.token_budget / length), 1) if settings.token_budget else rows * asked
    epochs = min(max(affordable // rows, 1), asked) if tuned else asked
    count = min(affordable, rows, rows if tuned else FROZEN_ROWS)
    if count == FROZEN_ROWS < rows and not tuned:
        job.progress.warn(f"To bound its memory, the frozen transformer trains on {count:,} of {rows:,} rows.")
    elif epochs < asked or count < rows:
        job.progress.warn(
            f"model.token_budget={settings.token_budget} holds the {settings.tuning} transformer to {count:,} of "
            f"{rows:,} rows{f', for {epochs} of {asked} epochs' * tuned}. "
            "A larger one, or 0 for none, may score higher."
        )
    chosen = np.sort(np.random.default_rng(job.training.seed).permutation(rows)[:count])
    return chosen, replace(job, training=job.training.model_copy(update={"epochs": epochs}))


def _tune(
    start: Transformer, encoder: SubwordEncoder, rows: Rows, watched: Rows, both: Rows, stages: Stages
) -> tuple[Any, Any]:
    """The weights of the first fit, and of the last."""
    settings, job = start.settings, stages.job
    rate = job.training.learning_rate or RATE * min(RATE_WIDTH / start.backbone.config.hidden_size, 1) ** 1.5
    stages.job = replace(job, training=job.training.model_copy(update={"learning_rate": rate}))

    def train(rows: Rows, watched: Rows) -> Any:
        network = Transformer(settings, stages.classes)
        network.head.load_state_dict(start.head.state_dict())
        network.freeze()
        return stages.train_on_texts(network, encoder, settings, rows, watched)

    first = train(rows, watched)
    return first, train(both, watched.take(slice(0))) if stages.refits(watched) else first


def _fit_head(
    network: Transformer, encoder: SubwordEncoder, both: Rows, trained: int, stages: Stages
) -> tuple[Any, Any]:
    """As `_tune`. The first `trained` rows are train's."""
    job = stages.job
    if job.training.thesaurus:
        job.progress.warn("training.thesaurus has no effect on a frozen transformer, which reads each text once.")
    ids = encode_all(encoder, network.settings, both.texts, job.cache)
    vectors = torch.from_numpy(_in_torch(network, ids, stages, pooled=True))
    numbers = Ragged.of(np.arange(len(both), dtype=np.int32), np.arange(len(both) + 1))

    def train(size: int) -> Any:
        mine, held, bias = slice(size), slice(size, None), np.zeros(stages.classes)
        if not both.multilabel:  # centred vectors cannot stand in for the classes' shares
            bias = np.log(np.bincount(both.targets[mine], both.weights_at(mine), stages.classes) + 1)
        probe = Probe(vectors, mine, torch.from_numpy(bias - bias.mean()))
        return stages.train(
            probe,
            network.settings,
            1,
            lambda _: numbers.take(mine),
            both.take(mine),
            numbers.take(held),
            both.take(held),
        )

    first = train(trained)
    return first, train(len(both)) if stages.refits(both.take(slice(trained, None))) else first


def _in_torch(network: Transformer, ids: Ragged, stages: Stages, pooled: bool = False) -> Array:
    """The scores in fp32, or the pooled vectors in the precision of training."""
    device, job, done = stages.device, stages.job, 0
    device = torch.device(device.type, job.world.local_rank) if device.type == "cuda" else device
    bf16 = pooled and devices.uses_bf16(job.training.precision, device)

    def forward(batch: Array) -> Array:
        nonlocal done
        with torch.no_grad(), full_precision(device), torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            found = (network.pooled if pooled else network)(torch.from_numpy(batch).to(device))
        job.progress.update(f"{job.name} encode".strip(), done := done + len(batch), len(ids))
        return found.float().cpu().numpy()

    network.to(device).eval()
    width = network.head.output.in_features if pooled else stages.classes
    cells = CPU_CELLS // 4 if device.type == "cpu" else 4 * CPU_CELLS
    try:
        return score_in_batches(forward, ids, network.settings, network.settings.max_tokens, width, cells)
    finally:
        network.cpu()


def _check_graph(network: Transformer, encoder: SubwordEncoder, classes: int) -> None:
    """Before the training, and not after it: tracing may have fixed a length, or missed a mask."""
    model = TransformerModel(network.settings, encoder, fp32_graph(network), classes)
    ids = np.random.default_rng(0).integers(min(1000, encoder.size // 2), encoder.size, (2, encoder.limit), np.int32)
    ids[1, 5:] = 0
    with torch.no_grad(), full_precision(torch.device("cpu")):
        expected = network.eval()(torch.from_numpy(ids).long()).numpy()
    found = model.scores_of(Ragged.of(ids[ids != 0], np.array([0, encoder.limit, encoder.limit + 5])))
    if not np.abs(found - expected).max() <= 1e-2 * np.abs(expected).max():
        raise InputError(f"{network.settings.encoder} gives other results as an ONNX graph. Choose another encoder.")


def _shipped(
    network: Transformer, encoder: SubwordEncoder, rows: Rows, watched: Rows, validation: Rows, stages: Stages
) -> tuple[TransformerModel, Array]:
    """The model in int8 unless that costs too much, and that form's scores for the validation rows."""
    settings, graph = network.settings, fp32_graph(network)

    def form(int8: bool) -> tuple[TransformerModel, Array]:
        chosen = settings.model_copy(update={"int8": int8})
        model = TransformerModel(chosen, encoder, int8_graph(graph) if int8 else graph, stages.classes)
        return model, model.scores(validation.texts)

    model, scores = form(settings.int8 is not False)
    if settings.int8 is False:
        return model, scores
    kind, tried = (
        ("validation", watched) if len(watched) else ("training", rows.take(slice(None, None, len(rows) // 200 + 1)))
    )
    exact = _in_torch(network, encode_all(encoder, settings, tried.texts), stages)
    rounded = scores if len(tried) == len(validation) else model.scores(tried.texts)
    scale, offsets, _ = fit_scale(exact, tried)
    shift, cuts = (0, None) if offsets is None else (offsets, 0 * offsets)
    regret = regrets(scale * rounded + shift, scale * exact + shift, cuts).mean()
    keeps = settings.int8 or regret <= MOST_INT8_REGRET
    stages.job.progress.note(
        f"On {len(tried):,} {kind} rows, the {settings.tuning} transformer scores "
        f"{quick_scores(exact, tried)['accuracy']:.1%} in fp32 and {quick_scores(rounded, tried)['accuracy']:.1%} "
        f"in int8, which is expected to cost {100 * regret:.2f} points. It is saved in {'int8' if keeps else 'fp32'}."
    )
    return (model, scores) if keeps else form(False)
