"""Settling a transformer's `auto` settings before anything is trained, so that a missing encoder is found at once."""

import os
import re

from gramnet.config import Training
from gramnet.config.blends import HybridSettings
from gramnet.config.models import EncoderOptions, TransformerSettings
from gramnet.data.splits import Splits
from gramnet.data.table import Note
from gramnet.errors import InputError, require
from gramnet.models.pretrained import encoder_folder, load_backbone, read_pooling, read_tokenizer
from gramnet.runtime.devices import choose_device
from gramnet.text.encoders import piece_tokenizer
from gramnet.text.subwords import SubwordEncoder
from gramnet.text.texts import Texts
from gramnet.training import blend

ENGLISH = {"tuned": "hf:intfloat/e5-small-v2", "frozen": "hf:sentence-transformers/all-MiniLM-L6-v2"}
MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SAMPLE_BYTES = 200_000
LEAST_ENGLISH = 0.55  # of the letters, in words that an English vocabulary holds whole
LEAST_COVERAGE = 0.9
CPU_TOKENS, CPU_TOKENS_SIZE = 3_000_000, 12 * 384**2  # for an encoder of that many layers x its width squared
TUNED_ROWS = 500  # fewer cannot tune an encoder
FROZEN_CLASS_ROWS = 300  # with more to a class, tuning wins


def with_transformers(settings: HybridSettings, splits: Splits, training: Training, note: Note) -> HybridSettings:
    """Where the members include transformers, as in a run's config.yaml, the hybrid's keys only fill their gaps."""
    rows = len(splits.train)
    given = {key: getattr(settings, key) for key in (*EncoderOptions.model_fields, "tuning") if settings.is_set(key)}
    members = list(settings.resolved(rows).children)
    if not settings.rivals:
        frozen = rows < max(FROZEN_CLASS_ROWS * len(splits.labels), TUNED_ROWS) and not settings.tuning
        tuned = not frozen or (rows >= TUNED_ROWS and len(splits.validation) > 0)
        members += [TransformerSettings(tuning="frozen")] * frozen + [TransformerSettings()] * tuned
    for number, member in enumerate(members):
        if isinstance(member, TransformerSettings):
            members[number] = member.model_copy(update={key: given[key] for key in given if not member.is_set(key)})
    whole = settings.model_copy(update={"members": tuple(members)})
    return blend.settled(whole, splits, training, note)  # type: ignore[return-value]


def settled(settings: TransformerSettings, splits: Splits, training: Training, note: Note) -> TransformerSettings:
    for library in ("transformers", "onnx", "onnxruntime"):
        require(library, "transformers")
    texts = splits.train.texts.sample(SAMPLE_BYTES)
    name = settings.encoder or _default_encoder(settings.tuning, texts, note)
    folder, on_hub = encoder_folder(name, settings.revision, weights=True), name.startswith("hf:")
    config, (tokenizer, most) = load_backbone(folder, 0.0, "eager").config, read_tokenizer(folder)
    if (encoder := SubwordEncoder(tokenizer, "", most)).size - 1 > config.vocab_size:
        raise InputError(
            f"The tokenizer of {name} has {encoder.size - 1:,} tokens, and its encoder {config.vocab_size:,}. "
            "Call resize_token_embeddings on the encoder, and save it again."
        )
    known, total = encoder.coverage(texts)
    if known < LEAST_COVERAGE * total:
        note(f"{name} knows only {known / total:.0%} of these texts' tokens. {MULTILINGUAL} may read them better.")
    layers = config.num_hidden_layers
    if (settings.frozen_layers or 0) > layers:
        raise InputError(f"model.frozen_layers is {settings.frozen_layers}, but {name} has {layers} layers. Lower it.")
    on_cpu = choose_device(training.device).type == "cpu"
    auto = {
        "pooling": read_pooling(folder),
        "prefix": "query: " if re.search(r"(^|[/-])e5-", name) else "",  # as that family was trained
        "token_budget": round(CPU_TOKENS * CPU_TOKENS_SIZE / (layers * config.hidden_size**2)) if on_cpu else 0,
        "frozen_layers": layers // 3 if settings.tuning == "tuned" and not settings.tune_embeddings else None,
    }
    # Some encoders spend two of their positions on padding.
    most = min(most, getattr(config, "max_position_embeddings", most + 2) - 2)
    if settings.is_set("max_tokens") and settings.max_tokens > most:
        note(f"model.max_tokens is {settings.max_tokens:,}, but {name} reads at most {most:,} tokens.")
    found = {
        "encoder": name if on_hub else os.path.abspath(folder),
        "revision": folder.name if on_hub else None,
        "max_tokens": min(settings.max_tokens, most),
    }
    return settings.model_copy(update={key: auto[key] for key in auto if getattr(settings, key) is None} | found)


def _default_encoder(tuning: str, texts: Texts, note: Note) -> str:
    """An English tokenizer can spell other languages out in fragments, so its unknown tokens would not tell."""
    tokenizer = piece_tokenizer(read_tokenizer(encoder_folder(ENGLISH[tuning], None))[0])
    words = re.findall(r"[^\W\d_]+", " ".join(texts)[: 2 * SAMPLE_BYTES].lower())
    english = sum(len(word) for word in words if word.isascii() and tokenizer.token_to_id(word) is not None)
    if english >= LEAST_ENGLISH * sum(map(len, words)):
        return ENGLISH[tuning]
    note(f"These texts do not read as English, so the encoder is {MULTILINGUAL}. Set model.encoder for another.")
    return MULTILINGUAL
