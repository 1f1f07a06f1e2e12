"""A run's config.yaml spells out what each `auto` came to. Used with another model or encoder, those are open again."""

from collections.abc import Mapping
from typing import Any

from gramnet.config.models import EncoderOptions

_OF_THE_MODEL = (
    "refit",
    "epochs",
    "batch_size",
    "learning_rate",
    "vector_learning_rate",
    "weight_decay",
    "label_smoothing",
)
_OF_THE_ENCODER = {
    "encoder": ("revision", "pooling", "prefix", "max_tokens", "frozen_layers", "token_budget"),
    "tune_embeddings": ("frozen_layers",),
}


def reopen(tree: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Drop from a file's `tree` what was settled for values that the overrides are about to change."""
    model, training = tree.get("model"), tree.get("training")
    if not (
        isinstance(model, dict) and isinstance(training, dict) and {*_OF_THE_MODEL, "halve_every"} <= training.keys()
    ):
        return  # it is no run's
    asked = {key.partition(".")[2] or "name": value for key, value in overrides.items() if key.split(".")[0] == "model"}
    changed = {key for key, value in asked.items() if str(value).lower() != str(model.get(key)).lower()}
    if "name" in changed or ("tuning" in changed and "encoder" in model):
        training |= dict.fromkeys(_OF_THE_MODEL)
    if model.get("name") == "transformer":
        for stale in (key for cause in changed for key in _OF_THE_ENCODER.get(cause, ())):
            model.pop(stale, None)
    elif model.get("name") == "hybrid" and changed & {"tuning", *EncoderOptions.model_fields} and model.get("members"):
        model["members"] = [each for each in model["members"] if not (isinstance(each, dict) and "encoder" in each)]
