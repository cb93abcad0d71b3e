"""A trained classifier as users hold it, and the two ways to get one."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tailwise.api import inputs, plan, predictions
from tailwise.api.phase import run_phase
from tailwise.api.predictions import Prediction
from tailwise.api.scoring import Scorer
from tailwise.data.read import for_scoring
from tailwise.engine.hardware import Hardware
from tailwise.errors import TailwiseError
from tailwise.settings import Runtime
from tailwise.store import folder
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained

Folder = str | os.PathLike[str]


class Model:
    """A trained classifier. Get one from `tailwise.train`, `tailwise.load` or `Model.extend`."""

    def __init__(self, trained: Trained, hardware: Hardware, path: Path | None) -> None:
        self._trained, self._hardware, self._path = trained, hardware, path and path.resolve()

    def __repr__(self) -> str:
        return f"<tailwise.Model: {len(self.classes)} classes, {self.settings.get('method')}>"

    @property
    def classes(self) -> list[str]:
        return list(self._trained.classes)

    @property
    def counts(self) -> dict[str, int]:
        """How many images each class has been trained on."""
        return dict(zip(self._trained.classes, self._trained.counts.tolist(), strict=True))

    @property
    def levels(self) -> dict[str, int]:
        """Each class's level in the curriculum."""
        return dict(zip(self._trained.classes, self._trained.levels.tolist(), strict=True))

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of the latest phase."""
        return copy.deepcopy(self._trained.run["settings"])

    @property
    def metrics(self) -> dict[str, Any]:
        """The latest phase's scores, as in metrics.json."""
        return copy.deepcopy(self._trained.metrics)

    @property
    def history(self) -> list[dict[str, Any]]:
        """One record for each epoch of the latest phase, as in history.jsonl."""
        return copy.deepcopy(self._trained.history)

    def predict(self, images: Any, *, top_k: int = 1) -> list[Prediction]:
        """Label one image or many: files, folders, Pillow images, arrays or tensors."""
        return list(self.predict_each(images, top_k=top_k))

    def predict_each(self, images: Any, *, top_k: int = 1) -> Iterator[Prediction]:
        """As `predict`, but in constant memory however many images there are."""
        return predictions.predict(self._trained, images, top_k, self._hardware)

    def evaluate(self, data: Any) -> dict[str, Any]:
        """Score labelled images: the test split, if `data` has splits. Classes are matched by name."""
        trained = self._trained
        scored = inputs.to_score(for_scoring(data), trained.classes, trained.network.architecture.image_size)
        return Scorer({"test": scored}, trained.classes, trained.counts, self._hardware)(trained.network)["test"]

    def extend(
        self,
        data: Any,
        out: Folder | None = None,
        *,
        test: Any = None,
        recipe: plan.Recipe | None = None,
        resume: bool = False,
        overwrite: bool = False,
        **settings: Any,
    ) -> "Model":
        """A new model that also knows `data`: new classes, more images of known ones, or both.

        This model stays as it is. Its saved settings apply, unless `recipe` or `settings` say otherwise.
        """
        resolved = plan.for_extending(self._trained, recipe, settings)
        if out is not None and Path(out).expanduser().resolve() == self._path:
            raise TailwiseError(f"Extending never changes the source model. Choose another folder than {out}.")
        destination = Destination.claim(out, resume=resume, overwrite=overwrite)
        prepared = inputs.prepare(data, test, resolved.settings, self._trained.classes)
        return Model(run_phase(resolved, prepared, self._trained, destination), resolved.hardware, destination.path)

    def save(self, out: Folder, *, overwrite: bool = False) -> None:
        Destination.claim(out, overwrite=overwrite)
        folder.write(self._trained, Path(out).expanduser())


def train(
    data: Any,
    out: Folder | None = None,
    *,
    test: Any = None,
    recipe: plan.Recipe = "cifar-lt",
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train a classifier on `data`: a path, a tuple (images, labels), or a PyTorch dataset.

    With `out`, every epoch is checkpointed there and the model is saved there. `settings` beat the recipe;
    docs/settings.md lists them.
    """
    resolved = plan.for_training(recipe, settings)
    destination = Destination.claim(out, resume=resume, overwrite=overwrite)
    prepared = inputs.prepare(data, test, resolved.settings)
    return Model(run_phase(resolved, prepared, None, destination), resolved.hardware, destination.path)


def load(path: Folder, *, device: str = "auto", precision: str = "auto") -> Model:
    """Open a saved model, to predict and evaluate on `device`."""
    hardware = Hardware.choose(Runtime.parse({"device": device, "precision": precision}))
    path = Path(path).expanduser()
    return Model(folder.read(path), hardware, path)
