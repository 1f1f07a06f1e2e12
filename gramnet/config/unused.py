"""Settings that were given, and that nothing in a run will read. Each is reported, so that none is ignored silently.

They are not errors: one command line may serve several models, as `compare`'s does.
"""

from collections.abc import Collection, Iterator

from gramnet.config.fields import Section
from gramnet.config.kinds import Idle
from gramnet.config.sections import Config, Training

TRAINING_DATA_KEYS = (
    "weight",
    "group",
    "time",
    "time_format",
    "validation_share",
    "test_share",
    "folds",
    "max_rows",
    "cache",
)
_EVERY_MODEL = {"seed", "refit", "class_weights", "init_from", "devices", "nodes", "checkpoint_seconds", "loggers"}


def unused_settings(config: Config, rows: int, given: Collection[str], validates: bool) -> Iterator[str]:
    """`given` are the splits that the source has, and `validates` is whether there are validation rows."""
    data, members = config.data, config.model.leaves
    networks = [member for member in members if member.stepped]
    given_test, given_validation = ("test" in given or bool(data.folds)), "validation" in given and not data.folds
    cuts = any(
        (
            data.test_share and not given_test,
            data.validation_share and not given_validation,
            data.folds,
            config.decision.target_precision,
        )
    )
    # Nothing is lost by a share of 0 for a split that is not cut anyway.
    yield from _said("data", data, [
        (given_test and data.test_share > 0, "the test rows are given, or are a fold", ["test_share"]),
        (given_validation and data.validation_share > 0, "the validation rows are given", ["validation_share"]),
        (not cuts, "no split is cut", ["group", "time"]),
        (not data.time, "data.time is not set", ["time_format"]),
        (len(data.label) > 1, "each label has its own column", ["label_separator", "classes"]),
        (not any(member.personal for member in members), "the model has no weights for users", ["user"]),
    ])  # fmt: skip
    for number, member in enumerate(members):
        yield from _said("model" if member is config.model else f"model.members.{number}", member, member.idle())
        if not member.stepped and (own := [key for key in member.training if key not in _EVERY_MODEL]):
            yield f"The training.{own[0]} of {member.name} has no effect: it is no network."
    # A run's config.yaml spells out what `auto` came to, which nobody asked for.
    auto = [
        Training(optimizer=config.training.optimizer).resolved(member, rows, each)
        for member in members
        for each in (False, True)
    ]
    open_keys = [key for key, field in Training.model_fields.items() if field.default is None]
    filled = [key for key in open_keys if getattr(config.training, key) in [getattr(each, key) for each in auto]]
    training = config.training.model_copy(update=dict.fromkeys(filled))
    tunes_vectors, shared = any(each.tunes_vectors for each in members), any(each.shares_work for each in members)
    yield from _said("training", training, [
        (not networks, "the model has no network", [key for key in Training.model_fields if key not in _EVERY_MODEL]),
        (not networks and bool({*training.loggers} - {"tensorboard"}), "only networks use Lightning's", ["loggers"]),
        (not shared, "only networks and hashed linear models share their work out", ["devices", "nodes"]),
        (training.optimizer != "sgd", "the optimizer is not sgd", ["momentum"]),
        (training.optimizer != "adamw", "the optimizer is not adamw", ["weight_decay", "vector_learning_rate"]),
        (not tunes_vectors, "no word vectors are tuned", ["vector_learning_rate"]),
        (training.schedule != "linear", "the schedule is not linear", ["warmup"]),
        (training.schedule != "halving", "the schedule is not halving", ["halve_every"]),
        (not validates, "there are no validation rows", ["patience", "monitor", *["refit"] * bool(training.refit)]),
    ])  # fmt: skip
    no_target = config.decision.target_precision is None
    yield from _said("decision", config.decision, [(no_target, "there is no target", ["confidence", "holdout_share"])])


def _said(title: str, section: Section, cases: list[Idle]) -> Iterator[str]:
    done: set[str] = set()
    for holds, reason, keys in cases:
        if holds and (unused := [key for key in keys if section.is_set(key) and key not in done]):
            done.update(unused)
            names = ", ".join(f"{title}.{key}" for key in unused)
            yield f"{names} {'has' if len(unused) == 1 else 'have'} no effect: {reason}."
