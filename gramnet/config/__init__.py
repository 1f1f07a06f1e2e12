"""The YAML schema and its loader. Nothing here imports NumPy or torch, so a bad config fails at once."""

from gramnet.config.loading import ConfigLike, dump_config, load_config, validate
from gramnet.config.sections import Config, Data, Decision, Training

__all__ = ["Config", "ConfigLike", "Data", "Decision", "Training", "dump_config", "load_config", "validate"]
