"""tailwise as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tailwise.data.listing import item_of
from tailwise.data.readers.unlabelled import is_one
from tailwise.methods import METHODS
from tailwise.model import train
from tailwise.settings import Schedule


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Takes images where scikit-learn takes rows of features: paths, one column of them, or images in memory.

    `settings` is a dictionary of any others. Embeddings are cached, so a cross-validation of the recipe "frozen"
    encodes each image once. After `fit`, `model_` is the `Model`, whose classes are positions in `classes_`.

    >>> from pathlib import Path
    >>> from sklearn.model_selection import cross_val_score
    >>> paths = sorted(Path("photos").glob("*/*.png"))
    >>> classifier = tailwise.Classifier(backbone="my-backbone", settings={"epochs": 10})
    >>> len(cross_val_score(classifier, paths, [path.parent.name for path in paths], cv=2))
    2
    """

    def __init__(
        self,
        recipe: Any = "frozen",
        backbone: Any = None,
        method: str | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.recipe, self.backbone, self.method, self.seed, self.settings = recipe, backbone, method, seed, settings

    def fit(self, X: Any, y: Any) -> Self:
        """Train anew."""
        check_classification_targets(y := column_or_1d(y))
        self.classes_, labels = np.unique(y, return_inverse=True)
        named = {name: getattr(self, name) for name in ("backbone", "method", "seed")}
        settings = {name: value for name, value in named.items() if value is not None} | (self.settings or {})
        if (kind := METHODS.get(settings.get("method", ""))) and not kind.takes_steps:  # as in a search over methods
            settings = {name: value for name, value in settings.items() if name not in Schedule.model_fields}
        self.model_ = train((_images(X), labels.tolist()), recipe=self.recipe, **settings)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """With a column for each of `classes_`."""
        check_is_fitted(self)
        own = self.model_.predict_proba([item_of(image) for image in _images(X)])  # so no row is a folder or a table
        probabilities = np.zeros((len(own), len(self.classes_)))
        probabilities[:, list(map(int, self.model_.classes))] = own
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Always one of `classes_`, and never "unknown"."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _images(rows: Any) -> list[Any]:
    if getattr(rows, "ndim", 1) == 2:
        return list(column_or_1d(np.asarray(rows, dtype=object)))
    return [rows] if is_one(rows) else list(rows)
