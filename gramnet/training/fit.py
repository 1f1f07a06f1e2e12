"""Splits to a calibrated classifier, for any kind of model."""

from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from gramnet.classifier import Classifier
from gramnet.config import Config
from gramnet.config.kinds import ModelSettings
from gramnet.config.models import BlendSettings
from gramnet.config.sections import Layout
from gramnet.data.splits import Splits
from gramnet.errors import undamaged
from gramnet.evaluation.calibration import blend_weights, calibrate
from gramnet.evaluation.decision import with_abstention
from gramnet.folder import MANIFEST, pack, read_folder, write_folder
from gramnet.label_sets import SetRules
from gramnet.models import restore_model, shaped
from gramnet.models.blend import BlendModel
from gramnet.runtime.jit import Array
from gramnet.training.job import Fitted, Job


def fit_classifier(config: Config, splits: Splits, job: Job) -> tuple[Classifier, Array]:
    """The classifier, and its scores for the validation rows, from before any refit on them."""
    fitted = fit_model(config.model, splits, job)
    layout, scores = Layout(**config.data.model_dump(include=set(Layout.model_fields))), fitted.validation_scores
    classifier = calibrate(Classifier(fitted.model, splits.labels, layout), scores, splits.validation)
    if classifier.multilabel:
        classifier.set_rules = SetRules.of(splits.both.targets)
    if (users := (splits.train if config.training.refit is False else splits.both).texts.users) is not None:
        classifier.users = np.unique(users)
    if config.decision.target_precision:
        holdout = splits.whole("holdout")
        classifier, account = with_abstention(classifier, config.decision, holdout, scores, splits.validation)
        job.progress.note(account)
    return classifier, scores


def fit_model(settings: ModelSettings, splits: Splits, job: Job) -> Fitted:
    return resolve_name(settings.fitter)(settings, splits, job)


def fit_blend(settings: BlendSettings, splits: Splits, job: Job) -> Fitted:
    members = [_fit_member(member, splits, job.member(i, member.name)) for i, member in enumerate(settings.members)]
    scores = [member.validation_scores for member in members]
    model = BlendModel([member.model for member in members], blend_weights(scores, splits.validation))
    return Fitted(model, model.combine(scores))


def _fit_member(settings: ModelSettings, splits: Splits, job: Job) -> Fitted:
    """A finished member is kept for a resumed run. A network's own checkpoints do that already."""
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
