"""Fitting a blend: its members, which of them to keep, and their weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gramnet.config import Training
from gramnet.config.blends import MANY_ROWS, BlendSettings
from gramnet.config.kinds import ModelSettings
from gramnet.data.rows import Rows
from gramnet.data.splits import Splits
from gramnet.data.table import Note
from gramnet.errors import undamaged
from gramnet.evaluation.calibration import blend_weights, row_losses
from gramnet.folder import MANIFEST, pack, read_folder, write_folder
from gramnet.models import restore_model, shaped
from gramnet.models.blend import BlendModel, weighted_sum
from gramnet.runtime.jit import Array
from gramnet.training.exits import choose_stages
from gramnet.training.fit import fit_model, prepared
from gramnet.training.job import Fitted, Job

LEAST_GAIN, LEAST_SHARE = 0.002, 0.02  # of a row's loss; a member that surely gains less than both is dropped
LEAST_JUDGING_ROWS = 200


def settled(settings: BlendSettings, splits: Splits, training: Training, note: Note) -> BlendSettings:
    members = tuple(prepared(member, splits, training, note) for member in settings.members or ())
    return settings.model_copy(update={"members": members or None})


def fit(settings: BlendSettings, splits: Splits, job: Job) -> Fitted:
    members = [_fit_member(member, splits, job.member(i, member.name)) for i, member in enumerate(settings.children)]
    scores, rows = [member.validation_scores for member in members], splits.validation
    kept, weights = _useful(settings, scores, rows, job.progress.note)
    models, scores = [members[i].model for i in kept], [scores[i] for i in kept]
    kinds = [settings.children[i] for i in kept]
    stages = choose_stages(kinds, scores, weights, rows, settings.exit_tolerance, job.target_precision)
    model = BlendModel(settings, models, stages)
    return Fitted(model, model.cascade(lambda member, going: scores[member][going], len(rows))[0])


def _fit_member(settings: ModelSettings, splits: Splits, job: Job) -> Fitted:
    """A finished member is kept for a resumed run. A network's own checkpoints do that already."""
    if settings.stepped and job.training.refit is None and len(splits.train) >= MANY_ROWS:
        job = replace(job, training=job.training.model_copy(update={"refit": False}))
    kept: Path | None = None if settings.stepped or settings.children else job.checkpoint("finished")
    if kept and job.world.first((kept / MANIFEST).exists):
        with undamaged(kept, "Delete it to fit this member again."):
            state, classes = read_folder(kept), len(splits.labels)
            model = restore_model(type(settings).model_validate(state["settings"]), state["model"], classes)
            return Fitted(model, shaped(state["validation_scores"], len(splits.validation), classes))
    fitted = fit_model(settings, splits, job)
    if kept:
        state = {
            "settings": fitted.model.settings.model_dump(mode="json"),
            "validation_scores": fitted.validation_scores,
        }
        job.world.first(lambda: write_folder(kept, pack(state | {"model": fitted.model.state()})))
    return fitted


def _useful(settings: BlendSettings, scores: list[Array], rows: Rows, note: Note) -> tuple[list[int], list[float]]:
    """The numbers of the members to keep, and their weights."""

    def weighed(numbers: list[int]) -> list[float]:
        return blend_weights([scores[i] for i in numbers], rows, [settings.children[i].say for i in numbers])

    def losses(numbers: list[int], weights: list[float]) -> Array:
        return row_losses(weighted_sum([scores[i] for i in numbers], weights), rows)

    everyone, rivals = range(len(scores)), settings.rivals
    kept = list(everyone)
    if len(rivals) > 1:
        teams = {rival: [i for i in everyone if i == rival or i not in rivals] for rival in rivals}
        best = min(rivals, key=lambda rival: losses(teams[rival], weighed(teams[rival])).sum())
        kept = teams[best]
        note(f"Of the members {', '.join(map(str, rivals))}, the validation rows prefer {best}, and it alone is kept.")
    weights = weighed(kept)
    if len(rows) < LEAST_JUDGING_ROWS:
        return kept, weights
    whole = losses(kept, weights)
    # The cheapest always stays: it may answer most texts before the others are asked.
    for number in sorted(kept, key=lambda i: -settings.children[i].cost)[:-1]:
        rest = [i for i in kept if i != number]
        gains = losses(rest, [weight for i, weight in zip(kept, weights, strict=True) if i != number]) - whole
        if gains.mean() + 2 * gains.std() / np.sqrt(len(gains)) < min(LEAST_GAIN, LEAST_SHARE * whole.mean()):
            note(f"Member {number} ({settings.children[number].name}) adds nothing on validation rows, and is dropped.")
            kept, weights = rest, weighed(rest)
            whole = losses(kept, weights)
    return kept, weights
