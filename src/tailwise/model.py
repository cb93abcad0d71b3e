"""A trained classifier as users hold it, and the way to train one.

Training's packages are imported only where they are needed, so that predicting starts quickly.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tailwise.catalogue.decisions import Decisions
from tailwise.common import ranks
from tailwise.common.errors import TailwiseError
from tailwise.data.listing import Item, Listing
from tailwise.data.readers import unlabelled
from tailwise.data.readers.descriptions import Pairs, described
from tailwise.engine.hardware import Hardware
from tailwise.metrics.scores import Scores
from tailwise.serving.answering import Answering, Columns, Decided, Folder, Labels, items_of, stacked
from tailwise.settings import Reading, Runtime
from tailwise.store import folder
from tailwise.store.destination import Destination, claim
from tailwise.store.trained import Trained
from tailwise.workflows import find, info, predict
from tailwise.workflows.find import Match

if TYPE_CHECKING:
    from tailwise.trust.doubts import Doubt
    from tailwise.workflows.count import Counts


class Model(Answering):
    """A trained classifier. Get one from `tailwise.train` or `tailwise.load`.

    No method changes it: `extend`, `edit` and `calibrate` each return a new model.

    >>> model = tailwise.load("model")
    >>> model.classes
    ['hat', 'shirt', 'shoes']
    """

    def __init__(self, trained: Trained, runtime: Runtime, path: Path | None) -> None:
        self._trained, self._runtime = trained, runtime.part(Runtime)
        self._folders = [path.resolve()] if path else []  # all that it was opened from or saved to

    @classmethod
    def _opened(cls, path: Path, runtime: Runtime) -> "Model":
        Hardware.choose(runtime)  # refuses one that this machine lacks
        return cls(folder.read(path), runtime, path)

    def __repr__(self) -> str:
        return f"<tailwise.Model: {len(self.classes)} classes, {self.settings.get('method')}>"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, with those that `extend` added last."""
        return list(self._trained.classes)

    @property
    def has_several_labels(self) -> bool:
        """Whether it gives an image any number of its classes, and not just one."""
        return self._trained.has_several_labels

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

    def _decided(self, items: Iterable[Item], prior: str | None, *, always_answer: bool) -> Iterator[Decided]:
        decision = self._trained.decision(prior, always_answer=always_answer)
        responses = predict.responses(self._trained, items, self._hardware())
        return (predict.decided(block, response, decision) for block, response in responses)

    def _labels(self, listing: Listing, reading: Reading) -> Labels:
        from tailwise.workflows import evaluate

        return evaluate.labels(self._trained, listing, reading, self._hardware())

    def _decisions(self) -> Decisions:
        return self._trained.catalogue.decisions

    def info(self) -> dict[str, Any]:
        """Its "id", "version", dates, "parent", "encoder" and "classes", and all the "changes" that led to it.

        >>> [change["kind"] for change in model.edit(drop="shoes").info()["changes"]]
        ['add', 'drop']
        """
        return info.info(self._trained)

    def embed(self, images: Any, *, path_column: Columns = (), image_folder: Folder | None = None) -> np.ndarray:
        """A row of features for each image: the encoder's embedding, or what a whole network's last layer reads.

        An unreadable image is an error. The arguments are `predict_each`'s.

        >>> model.embed("photos/hat").shape
        (12, 16)
        """
        items = items_of(images, path_column, image_folder)
        return stacked(predict.embeddings(self._trained, items, self._hardware()))

    def evaluate(
        self,
        data: Any,
        *,
        prior: str | None = None,
        always_answer: bool = False,
        keep_copies: bool = False,
        **reading: Any,
    ) -> Scores:
        """Score labelled images: the test split, if `data` has splits. Classes are matched by name, or by a former one.

        The labels are those that `predict` gives, so an "unknown" is a miss unless `always_answer`. Images that the
        model has learnt are left out, unless `keep_copies` is true; if that is all, the scores are None. `reading`
        takes the settings for tables, such as `label_column` and `group_column`.

        >>> model.evaluate("test-photos")["balanced_accuracy"]
        1.0
        """

        from tailwise.workflows.evaluate import evaluate

        decision, options = self._trained.decision(prior, always_answer=always_answer), Reading.parse(reading)
        return evaluate(self._trained, data, options, decision, self._hardware(), keep_copies=keep_copies)

    def extend(
        self,
        data: Any = None,
        out: Folder | None = None,
        *,
        test: Any = None,
        recipe: Folder | None = None,
        describe: Pairs = (),
        descriptions: Any = None,
        new_class: str | Iterable[str] = (),
        relearn: bool = False,
        resume: bool = False,
        overwrite: bool = False,
        **settings: Any,
    ) -> "Model":
        """A new model that also knows `data`: new classes, more images of known ones, or corrected labels.

        Images that the model has already are not counted again. Its saved settings apply, unless `recipe` or
        `settings` say otherwise. A new name that is close to a known one, or that only corrections bring, is refused
        unless it is in `new_class`. Earlier corrections, renames, drops and forgotten images stay as they were decided,
        unless it is to `relearn` the data as it comes. The other arguments are those of `train`, and with
        descriptions it needs no `data`.

        >>> model.extend("new-photos").classes
        ['hat', 'shirt', 'shoes', 'scarf']
        """
        from tailwise.workflows.extend import extend
        from tailwise.workflows.steps import resolving

        self._needs_catalogue("extended")
        if not (words := described(describe, descriptions)) and data is None:
            raise TailwiseError("There is nothing to learn. Pass DATA, or --describe CLASS TEXT.")
        ranks.join()
        resolved = resolving.for_extending(self._trained, recipe, settings)
        with self._elsewhere(out, resume=resume, overwrite=overwrite) as destination:
            trained = extend(
                self._trained,
                resolved,
                data,
                test,
                destination,
                _texts(new_class),
                words,
                relearn=relearn,
                needs_groups=bool(settings.keys() & {"group_column", "group_pattern"}),
            )
        return Model(trained, resolved.settings, destination.path)

    def edit(
        self,
        out: Folder | None = None,
        *,
        rename: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        drop: str | Iterable[str] = (),
        forget: Any = None,
        forget_group: str | int | Iterable[str | int] = (),
        describe: Pairs = (),
        descriptions: Any = None,
        new_class: str | Iterable[str] = (),
        overwrite: bool = False,
    ) -> "Model":
        """A new model with classes renamed, merged or dropped, or with images forgotten. It needs no old photos.

        - `rename`: old names to new ones. Two classes that get one name are merged.
        - `drop`: classes to remove, with all their images.
        - `forget`: images, in any form that `predict` takes, or their names in a review.
        - `forget_group`: values of the group column.
        - `describe`, `descriptions`: as for `train`.
        - `new_class`: new names that are meant, although they are close to another class's.

        >>> model.edit(rename={"hat": "cap"}, drop="shoes").classes
        ['cap', 'shirt']
        """
        from tailwise.workflows.edit import edit
        from tailwise.workflows.steps import resolving

        self._needs_catalogue("edited")
        pairs = [(str(old), str(new)) for old, new in (rename.items() if isinstance(rename, Mapping) else rename)]
        with self._elsewhere(out, overwrite=overwrite) as destination:
            resolved = resolving.for_editing(self._trained, self._runtime)
            changes = (
                pairs,
                _texts(drop),
                forget,
                _texts(forget_group),
                _texts(new_class),
                described(describe, descriptions),
            )
            return Model(edit(self._trained, resolved, destination, *changes), self._runtime, destination.path)

    def review(self, *, limit: int | None = None) -> list["Doubt"]:
        """The training images whose labels deserve a look, the most doubtful first; then conflicts and outliers.

        Each has a `path`, `label`, `suggestion`, `reason` and `score`. With its labels corrected, or with `confirmed`
        set where they are right, the list can go straight into `extend`.

        >>> [(doubt.label, doubt.suggestion) for doubt in model.review(limit=1)]
        [('shirt', 'shoes')]
        """
        from tailwise.workflows.review import review

        self._needs_catalogue("reviewed")
        return review(self._trained, self._runtime, limit)

    def calibrate(
        self,
        data: Any = None,
        out: Folder | None = None,
        *,
        recall: Mapping[str, float] | Iterable[tuple[str, float]] = (),
        overwrite: bool = False,
        **reading: Any,
    ) -> "Model":
        """A new model whose confidence is fitted to the labelled images in `data`, or else by cross-validation.

        `recall` names classes that must be found at least so often, whatever that costs in precision.

        >>> careful = model.calibrate(recall={"hat": 0.8})
        >>> careful.metrics["operating_points"]["hat"]["after"]["recall"] >= 0.8
        True
        """
        from tailwise.workflows.calibrate import calibrate
        from tailwise.workflows.steps import resolving

        recalls = {str(name): value for name, value in dict(recall).items()}
        with self._elsewhere(out, overwrite=overwrite) as destination:
            resolved = resolving.for_editing(self._trained, self._runtime)
            trained = calibrate(self._trained, resolved, destination, data, Reading.parse(reading), recalls)
            return Model(trained, self._runtime, destination.path)

    def find(
        self,
        images: Any,
        *,
        label: str | None = None,
        like: Any = None,
        text: str | None = None,
        unfamiliar: bool = False,
        limit: int = 100,
        path_column: Columns = (),
        image_folder: Folder | None = None,
    ) -> list[Match]:
        """The best `limit` of `images`: the likeliest to be of the class `label`, the most `like` one image or a
        `text`, or the most `unfamiliar`. Each has a `path` and a `score`, and the model's `label` and `confidence`.

        >>> model.find("test-photos", label="hat", limit=1)[0].label
        'hat'
        """
        if (label is not None) + (like is not None) + (text is not None) + bool(unfamiliar) != 1:
            raise TailwiseError("Say what to look for with exactly one of --class, --like, --text and --unfamiliar.")
        trained, hardware = self._trained, self._hardware()
        if like is not None:
            score = find.by_likeness(trained, unlabelled.items(like, Reading()), hardware)
        elif text is not None:
            score = find.by_text(trained, text)
        else:
            score = find.by_unfamiliarity(trained) if unfamiliar else find.by_class(trained, str(label))
        found = find.best(trained, items_of(images, path_column, image_folder), score, limit, hardware)
        return find.grouped(trained, found) if unfamiliar else [match for match, _ in found]

    def count(self, images: Any, *, path_column: Columns = (), image_folder: Folder | None = None) -> "Counts":
        """How many of `images` each class has. Counting `predict`'s labels would overcount the rare ones.

        Under "classes", each has a "count" with its 90% "interval", its "share", and how many were "labelled" so.
        "unknown" images are set aside. If the batch "is_unlike_training", none of it can be relied on.

        >>> round(model.count("test-photos")["classes"]["hat"]["count"])
        3
        """
        from tailwise.workflows.count import count

        self._needs_catalogue("used to count")
        return count(self._trained, items_of(images, path_column, image_folder), self._hardware())

    def export(
        self,
        out: Folder,
        *,
        precision: str = "float32",
        prior: str | None = None,
        always_answer: bool = False,
        check_on: Any = None,
        reveal_single_photos: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write an ONNX file that answers as `predict` does, after checking that it does. It holds no catalogue.

        With the `precision` "int8" it has a quarter of the size where each class can bear that, and a close call may
        go the other way. `check_on` are images to check it on, in place of the few that the model keeps. A class
        of one photo gives that photo's embedding away, and is refused unless `reveal_single_photos`.
        """
        from tailwise.workflows.export import export

        decision, path = self._trained.decision(prior, always_answer=always_answer), Path(out).expanduser()
        export(self._trained, decision, path, precision, check_on, reveal=reveal_single_photos, overwrite=overwrite)

    def share(
        self, out: Folder | None = None, *, repo: str | None = None, public: bool = False, overwrite: bool = False
    ) -> str:
        """Write a copy with a model card, to the folder `out` or to `repo` on the Hugging Face hub, and say where.

        It predicts alike, and holds nothing of any one training image. A repository is private unless `public`.

        >>> tailwise.load(model.share("for-a-colleague")).classes
        ['hat', 'shirt', 'shoes']
        """
        from tailwise.workflows import share

        if (out is None) == (repo is None) or (public and repo is None):
            raise TailwiseError("Pass either --out DIR, or --repo NAME and perhaps --public.")
        self._needs_catalogue("shared again")
        if repo is not None:
            return share.to_hub(self._trained, repo, public=public, overwrite=overwrite)
        with ranks.apart(), self._elsewhere(out, overwrite=overwrite) as destination:
            share.to_folder(self._trained, destination)
        return str(out)

    def save(self, out: Folder, *, overwrite: bool = False) -> None:
        """Write the model's folder, with its report.

        >>> model.save("backup")
        """
        from tailwise import report

        path = Path(out).expanduser()
        with ranks.apart(), claim(path, overwrite=overwrite):
            folder.write(self._trained, path)
            self._folders.append(path.resolve())
            if self._trained.records.metrics:
                report.write(path)

    def _needs_catalogue(self, done: str) -> None:
        if self._trained.is_shared:
            raise TailwiseError(
                f"This is a shared copy, which holds nothing of the training images, so it cannot be {done}. "
                "That needs the model's own folder."
            )

    def _hardware(self) -> Hardware:
        return Hardware.choose(self._runtime).exact(self._runtime)

    @contextmanager
    def _elsewhere(self, out: Folder | None, *, resume: bool = False, overwrite: bool) -> Iterator[Destination]:
        path = None if out is None else Path(out).expanduser()
        if path and path.exists() and any(own.exists() and own.samefile(path) for own in self._folders):
            raise TailwiseError(f"tailwise never changes the source model. Choose another folder than {out}.")
        with claim(out, resume=resume, overwrite=overwrite) as destination:
            yield destination


def _texts(values: Any) -> list[str]:
    return [str(value) for value in ([values] if isinstance(values, str | int) else values)]


def train(
    data: Any,
    out: Folder | None = None,
    *,
    test: Any = None,
    recipe: Folder = "auto",
    describe: Pairs = (),
    descriptions: Any = None,
    new_class: str | Iterable[str] = (),
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train a classifier.

    - `data`: a folder, a table, a DataFrame, a tuple (images, labels), or a PyTorch dataset.
    - `out`: a folder to checkpoint in and to save the model to.
    - `test`: images to score, in place of the data's test split.
    - `recipe`: the name of a shipped one, or a TOML file. "auto" chooses between "frozen" and "adapt".
    - `describe`, `descriptions`: words for some classes, as {"Scarf": "a knitted scarf"} or in a table with the columns
      "class" and "description". A described class needs no images.
    - `new_class`: names that are meant, although they have a photo or two and are close to a large class's.
    - `resume`, `overwrite`: go on with, or replace, what `out` holds.
    - `settings`: any of docs/settings.md. They beat the recipe.

    >>> tailwise.train("photos", backbone="my-backbone", epochs=10).counts
    {'hat': 12, 'shirt': 25, 'shoes': 16}
    """
    from tailwise.workflows import train
    from tailwise.workflows.auto import choosing

    ranks.join()
    resolved, words = choosing.resolve(recipe, settings), described(describe, descriptions)
    with claim(out, resume=resume, overwrite=overwrite) as destination:
        return Model(
            train.train(resolved, data, test, destination, _texts(new_class), words),
            resolved.settings,
            destination.path,
        )
