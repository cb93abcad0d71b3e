"""A trained classifier as users hold it, and the two ways to get one."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise import ranks, report
from tailwise.api import inputs, plan, predictions
from tailwise.api.export import export
from tailwise.api.intake import Intake
from tailwise.api.phase import run_phase
from tailwise.api.predictions import Prediction
from tailwise.api.scoring import Scorer
from tailwise.data.readers import for_scoring, unlabelled
from tailwise.engine.hardware import Hardware
from tailwise.errors import TailwiseError
from tailwise.settings import Reading, Runtime
from tailwise.store import folder
from tailwise.store.destination import Destination, claim
from tailwise.store.trained import Trained

Folder = str | os.PathLike[str]


class Model:
    """A trained classifier. Get one from `tailwise.train`, `tailwise.load` or `Model.extend`."""

    def __init__(self, trained: Trained, runtime: Runtime, path: Path | None) -> None:
        self._trained, self._runtime = trained, runtime
        self._folders = [path.resolve()] if path else []  # all that it was opened from or saved to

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
        return copy.deepcopy(self._trained.records.metrics)

    @property
    def history(self) -> list[dict[str, Any]]:
        """One record for each epoch of the latest phase, as in history.jsonl."""
        return copy.deepcopy(self._trained.records.history)

    def predict(
        self,
        images: Any,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        prior: str | None = None,
        path_column: str | int | Sequence[str | int] = (),
        image_folder: Folder | None = None,
    ) -> list[Prediction]:
        """Label one image or many: files, folders, tables, DataFrames, Pillow images, arrays or tensors.

        The label is "unknown" below `min_confidence`. `prior` says how common to take the classes to be:
        "uniform" (all equally) or as in "training". By default it is what the method aimed at.
        `path_column` and `image_folder` say where a table's images are, if that is not plain.
        """
        reading: dict[str, Any] = {"path_column": path_column, "image_folder": image_folder}
        return list(self.predict_each(images, top_k=top_k, min_confidence=min_confidence, prior=prior, **reading))

    def predict_each(
        self,
        images: Any,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        prior: str | None = None,
        path_column: str | int | Sequence[str | int] = (),
        image_folder: Folder | None = None,
    ) -> Iterator[Prediction]:
        """As `predict`, but in constant memory however many images there are."""
        hardware = Hardware.choose(self._runtime)
        if self._runtime.precision == "auto":  # so that answers agree with the exported model's on any machine
            hardware = replace(hardware, precision="float32")
        items = unlabelled.items(images, Reading.parse({"path_column": path_column, "images": image_folder}))
        return predictions.predict(self._trained, items, hardware, top_k, min_confidence, prior)

    def evaluate(self, data: Any, *, prior: str | None = None, **reading: Any) -> dict[str, Any]:
        """Score labelled images: the test split, if `data` has splits. Classes are matched by name."""
        trained, hardware, options = self._trained, Hardware.choose(self._runtime), Reading.parse(reading)
        shift = trained.calibration.shift(trained.counts, prior) * trained.calibration.temperature
        intake = Intake(trained.network.architecture, trained.extractor, hardware, options.strict)
        scored = inputs.to_score(for_scoring(data, options, trained.classes), trained.classes, intake, options)
        return Scorer({"test": scored}, trained.classes, trained.counts, hardware)(trained.network, shift)["test"]

    def export(self, out: Folder, *, prior: str | None = None, overwrite: bool = False) -> None:
        """Write an ONNX file that has the class names and the preprocessing, but not the memory."""
        export(self._trained, Path(out).expanduser(), prior, overwrite)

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
        ranks.join()
        resolved = plan.for_extending(self._trained, recipe, settings)
        if out is not None and _is_among(Path(out).expanduser(), self._folders):
            raise TailwiseError(f"Extending never changes the source model. Choose another folder than {out}.")
        known = self._trained.classes
        with claim(out, resume=resume, overwrite=overwrite) as destination:
            with ranks.in_turn():
                listings = inputs.read(data, test, resolved.settings, known, needs_groups="group_column" in settings)
                resolved = resolved.with_range(listings["train"])
                prepared = inputs.load(listings, resolved, known)
            return _learnt(resolved, prepared, self._trained, destination)

    def save(self, out: Folder, *, overwrite: bool = False) -> None:
        path = Path(out).expanduser()
        with ranks.apart(), claim(path, overwrite=overwrite):
            folder.write(self._trained, path)
            self._folders.append(path.resolve())
            if self._trained.records.metrics:
                report.write(path)


def _is_among(path: Path, folders: list[Path]) -> bool:
    return path.exists() and any(other.exists() and other.samefile(path) for other in folders)


def _learnt(resolved: plan.Plan, prepared: inputs.Inputs, parent: Trained | None, destination: Destination) -> Model:
    trained = run_phase(resolved, prepared, parent, destination)
    if destination.path is not None:
        ranks.once(report.write, destination.path)
    return Model(trained, resolved.settings, destination.path)


def train(
    data: Any,
    out: Folder | None = None,
    *,
    test: Any = None,
    recipe: plan.Recipe = "frozen",
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train a classifier on `data`: a path, a tuple (images, labels), or a PyTorch dataset.

    With `out`, every epoch is checkpointed there and the model is saved there. `settings` beat the recipe;
    docs/settings.md lists them.
    """
    ranks.join()
    resolved = plan.for_training(recipe, settings)
    with claim(out, resume=resume, overwrite=overwrite) as destination:
        with ranks.in_turn():
            listings = inputs.read(data, test, resolved.settings)
            resolved = resolved.with_backbone(destination.begun()).with_range(listings["train"])
            prepared = inputs.load(listings, resolved)
        return _learnt(resolved, prepared, None, destination)


def load(path: Folder, *, device: str = "auto", precision: str = "auto") -> Model:
    """Open a saved model, to predict and evaluate on `device`."""
    runtime = Runtime.parse({"device": device, "precision": precision})
    Hardware.choose(runtime)  # refuses one that this machine lacks
    path = Path(path).expanduser()
    return Model(folder.read(path), runtime, path)
