"""Every gramnet model as a scikit-learn estimator."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from gramnet.config import ConfigLike, load_config
from gramnet.data.columns import user_texts
from gramnet.data.table import cell_text
from gramnet.errors import InputError, listing
from gramnet.evaluation.evaluate import Assessment
from gramnet.runs.plan import prepare
from gramnet.runtime.files import pipes_kept
from gramnet.runtime.jit import Array
from gramnet.text.texts import as_strings
from gramnet.training.fit import fit_classifier
from gramnet.training.progress import LoggedProgress, QuietProgress

_MULTILABEL = "Multi-label y is a matrix of 0s and 1s. MultiLabelBinarizer makes one from lists of labels."


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Fits in memory, and writes no files. `classifier_` is the fitted gramnet.Classifier.

    `model` is a name or a dict of settings. `settings` maps any other keys to values, such as {"training.epochs": 3}.
    A search may also name them with two underscores, as in `model__filters` or `training__epochs`.
    `y` holds one label for each text or, for multi-label data, a row of 0s and 1s.
    """

    def __init__(
        self,
        model: str | Mapping[str, Any] | None = None,
        config: ConfigLike = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model, self.config, self.settings, self.random_state, self.verbose = (
            model,
            config,
            settings,
            random_state,
            verbose,
        )

    def set_params(self, **parameters: Any) -> Self:
        nested = {name.replace("__", "."): parameters.pop(name) for name in list(parameters) if "__" in name}
        super().set_params(**parameters)
        if nested:
            self.settings = {**(self.settings or {}), **nested}
        return self

    def fit(self, X: Iterable[str], y: Any, sample_weight: Any = None) -> Self:
        try:
            texts, labels = as_strings(X), np.asarray(y)
        except ValueError as error:
            raise error if isinstance(error, InputError) else InputError(_MULTILABEL) from None
        if labels.dtype.kind in "US" and not hasattr(y, "dtype"):  # NumPy would spell a NaN or a number as text
            given = np.asarray(y, object)
            labels = labels if all(isinstance(label, str | bytes) for label in given.flat) else given
        labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
        if labels.shape[:1] != (len(texts),):
            raise InputError(
                f"There are {len(texts):,} texts, and the labels have the shape {labels.shape}. Give one for each text."
            )
        user_texts(texts, None)  # refuses what is not text, as predict will
        if labels.ndim == 2:
            if not np.isin(labels, (0, 1)).all():
                raise InputError(_MULTILABEL)
            self.classes_, names = np.arange(labels.shape[1]), [dict.fromkeys(row.nonzero()[0], 1) for row in labels]
        else:
            if (row := next((i for i, label in enumerate(labels.tolist()) if not cell_text(label)), None)) is not None:
                raise InputError(f"Label {row} is missing. Leave out the texts that have none.")
            try:
                self.classes_, numbers = np.unique(labels, return_inverse=True)
            except TypeError:
                raise InputError("The labels mix types, such as numbers and strings. Convert them to one.") from None
            if len(self.classes_) < 2:
                raise InputError(f"y has only one class, {listing(self.classes_)}. A classifier needs two or more.")
            names = numbers.tolist()
        if sample_weight is not None and np.shape(sample_weight) != (len(texts),):
            raise InputError(f"sample_weight needs one number for each of the {len(texts):,} texts.")
        table = {"text": texts, "label": names} | ({} if sample_weight is None else {"weight": list(sample_weight)})
        fixed = {
            "data.text": "text",
            "data.label": "label",
            "data.test_share": 0,
            "data.similar_labels": "keep",  # y is not a file, so no class comes of how one was saved
            "data.weight": "weight" if "weight" in table else None,
        }
        progress = LoggedProgress() if self.verbose else QuietProgress()
        asked: dict[str, Any] = {} if self.model is None else {"model": self.model}
        asked |= {} if self.random_state is None else {"training.seed": self.random_state}
        if taken := [
            key for key in self.settings or {} if key in (*fixed, "data.source") and key != "data.similar_labels"
        ]:
            progress.warn(f"{', '.join(taken)} cannot be set: the estimator fits all of the X and y that it is given.")
        config = load_config(self.config, asked | dict(self.settings or {}) | fixed, data=table)
        # Classes go by number here, so that any labels come back exactly as they were given.
        numbers_by_name = {cell_text(label): str(number) for number, label in enumerate(self.classes_.tolist())}
        if isinstance(weights := config.training.class_weights, dict):
            config = load_config(
                config, {"training.class_weights": {numbers_by_name.get(k, f"{k} "): v for k, v in weights.items()}}
            )
        if (
            config.training.devices * config.training.nodes > 1
            or config.training.init_from
            or config.decision.target_precision
        ):
            raise InputError(
                "Several devices, training.init_from and decision.target_precision need a run. Use gramnet.train."
            )
        with pipes_kept():
            plan = prepare(config, progress)
            self.classifier_, scores = fit_classifier(plan.config, plan.splits, plan.job(progress))
        if len(scores):
            (validation := Assessment(self.classifier_)).add(plan.splits.validation, scores)
            if verdict := validation.against_baseline():
                progress.warn(verdict)
        self._columns = np.array(self.classifier_.labels, int)
        self.classifier_.labels = [cell_text(label) for label in self.classes_[self._columns].tolist()]
        return self

    def predict_proba(self, X: Iterable[str]) -> Array:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        return self._in_order(self.classifier_.predict_proba(X))

    def predict(self, X: Iterable[str]) -> Array:
        check_is_fitted(self)
        chosen = self.classifier_.decide(self.classifier_.predict_proba(X))[0]
        return self._in_order(chosen).astype(int) if chosen.ndim == 2 else self.classes_[self._columns[chosen]]

    def _in_order(self, values: Array) -> Array:
        """A label that no training row had gets zeros."""
        full = np.zeros((len(values), len(self.classes_)), values.dtype)
        full[:, self._columns] = values
        return full

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string, tags.classifier_tags.multi_label = False, True, True
        return tags
