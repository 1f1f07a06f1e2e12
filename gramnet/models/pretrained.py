"""A Hugging Face encoder, from the hub or a folder: its settings, tokenizer and weights, and never its code."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gramnet.errors import InputError, first_line, require
from gramnet.runtime.torch_state import GENERATOR_LOCK

_DESCRIPTION = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model", "1_Pooling/config.json"]
_WEIGHTS = (["model*.safetensors*"], ["pytorch_model*.bin*"])  # the second kind is read as weights only


def encoder_folder(name: str, revision: str | None, weights: bool = False) -> Path:
    """For `hf:owner/name`, the folder in the hub's cache, whose name is its revision."""
    if not name.startswith("hf:"):
        if not ((folder := Path(name).expanduser()) / "config.json").is_file():
            raise InputError(
                f"model.encoder is '{name}', which is no folder with a config.json. For the hub, write hf:owner/name."
            )
        return folder
    hub, repository = require("huggingface_hub", "transformers"), name.removeprefix("hf:")

    def snapshot(revision: str | None, **options: Any) -> Path:
        for patterns in _WEIGHTS if weights else ([],):
            found = hub.snapshot_download(
                repository, revision=revision, allow_patterns=_DESCRIPTION + patterns, **options
            )
            if all(any(Path(found).glob(pattern)) for pattern in ("config.json", *patterns)):
                return Path(found)
        raise FileNotFoundError("it has no config.json, or no weights")

    # The client's errors share no base class.
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        with suppress(Exception):
            return snapshot(revision, local_files_only=True)
    try:  # `snapshot_download` would ask this itself, and wait for ever on a network that drops the request
        hub.model_info(repository, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return snapshot(revision, tqdm_class=_OnTerminal)
    except Exception as error:
        with suppress(Exception):
            return snapshot(revision, local_files_only=True)
        raise InputError(
            f"Cannot get {name}{f' at {revision}' * bool(revision)} from the hub ({first_line(error)[:300]}). "
            f"Check the name and the network; or run "
            f"`hf download {repository} --local-dir {Path(repository).name}` on a connected machine, and set "
            "model.encoder to that folder; or use --model blend, which needs no download."
        ) from None


class _OnTerminal(tqdm):
    """A download's bar, shown only on a terminal and only if it takes a while."""

    def __init__(self, *arguments: Any, name: Any = None, **options: Any) -> None:
        options |= {"disable": None, "delay": 2, "leave": False}
        super().__init__(*arguments, **options)


@contextmanager
def _reading(folder: Path) -> Iterator[Any]:
    """The library, kept quiet."""
    transformers = require("transformers", "transformers")
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a folder fails in many ways
        raise InputError(
            f"The encoder in {folder} cannot be read ({first_line(error)[:300]}). Give model.encoder one that "
            "transformers knows; gramnet never runs code that comes with a model."
        ) from None
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _read_config(folder: Path) -> Any:
    with _reading(folder) as transformers:
        config = transformers.AutoConfig.from_pretrained(os.fspath(folder), trust_remote_code=False)
        if config.is_encoder_decoder or not (config.hidden_size and config.num_hidden_layers):
            raise InputError(f"{folder} holds a {config.model_type} model, not an encoder. Choose one like BERT.")
        return config


def read_tokenizer(folder: Path) -> tuple[str, int]:
    """Its tokenizer.json, and the most tokens that it says the encoder reads."""
    with _reading(folder) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(os.fspath(folder), trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise InputError(f"{folder} has no tokenizer. Save the encoder's tokenizer into it too.")
        return tokenizer.backend_tokenizer.to_str(), tokenizer.model_max_length


def read_pooling(folder: Path) -> str:
    """A sentence encoder names its own."""
    with _reading(folder):
        named = json.loads(path.read_bytes()) if (path := folder / "1_Pooling/config.json").exists() else {}
        return "first" if named.get("pooling_mode_cls_token") or named.get("pooling_mode") == "cls" else "mean"


def load_backbone(folder: Path, dropout: float, attention: str) -> Any:
    """The attention is always named, since a config may otherwise name a kernel to download."""
    import torch

    config = _read_config(folder)
    config.update({key: dropout for key, value in config.to_dict().items() if "drop" in key and type(value) is float})
    with _reading(folder) as transformers, GENERATOR_LOCK, torch.random.fork_rng([]):
        kind = transformers.MODEL_MAPPING[type(config)]
        kind = kind[0] if isinstance(kind, tuple) else kind
        backbone, report = kind.from_pretrained(
            os.fspath(folder), config=config, dtype=torch.float32, use_kernels=False, output_loading_info=True,
            attn_implementation=attention if kind._supports_sdpa else "eager",
        )  # fmt: skip
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler")):
        raise InputError(f"The encoder in {folder} lacks weights, such as {missing[0]}. Copy or download it again.")
    return backbone
