"""Splits to a calibrated classifier, for any kind of model."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from gramnet.classifier import Classifier
from gramnet.config import Config, Training
from gramnet.config.kinds import ModelSettings
from gramnet.config.sections import Layout
from gramnet.data.splits import Splits
from gramnet.data.table import Note
from gramnet.evaluation.calibration import calibrate
from gramnet.evaluation.decision import with_abstention
from gramnet.label_sets import SetRules
from gramnet.runtime.jit import Array
from gramnet.training.job import Fitted, Job


def fit_classifier(config: Config, splits: Splits, job: Job) -> tuple[Classifier, Array]:
    """The classifier, and its scores for the validation rows, from before any refit on them."""
    fitted = fit_model(config.model, splits, replace(job, target_precision=config.decision.target_precision))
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


def prepared(settings: ModelSettings, splits: Splits, training: Training, note: Note) -> ModelSettings:
    """With whatever the texts decide filled in. Anything that the model needs from elsewhere is fetched now."""
    preparer = settings.preparer and resolve_name(settings.preparer)
    return preparer(settings, splits, training.of(settings), note) if preparer else settings


def fit_model(settings: ModelSettings, splits: Splits, job: Job) -> Fitted:
    return resolve_name(settings.fitter)(settings, splits, replace(job, training=job.training.of(settings)))
