"""The commands that use a model."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tailwise
from tailwise.cli import spreadsheet, tables
from tailwise.cli.options import (
    GROUPS,
    READING,
    STRICT,
    AlwaysAnswer,
    AnyModel,
    CsvFile,
    Data,
    Device,
    ImageFolder,
    Images,
    Json,
    ModelFolder,
    ModelOrExport,
    Overwrite,
    PathColumn,
    Precision,
    Prior,
    with_flags,
)
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.loading import load_model


def predict(
    model: ModelOrExport,
    images: Images,
    out: CsvFile = None,
    overwrite: Overwrite = False,
    top_k: Annotated[int, Option(min=1, help="How many of the likeliest classes to list.")] = 1,
    min_confidence: Annotated[float, Option(help="Answer 'unknown' below this, from 0 to 1.")] = 0,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    always_answer: AlwaysAnswer = False,
    prior: Prior = None,
    path_column: PathColumn = None,
    image_folder: ImageFolder = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Label images, as CSV."""
    from tailwise.serving.answering import items_of

    if has_ranks := "TORCHELASTIC_RUN_ID" in os.environ:  # which need PyTorch, as an export alone does not
        from tailwise.common import ranks

        ranks.join()
    spreadsheet.check(out, images, overwrite=overwrite)
    loaded = tailwise.load(model, device=device, precision=precision)
    top_k, classes = min(top_k, len(loaded.classes)), loaded.classes if probabilities else []
    answer = partial(
        loaded.predict_each,
        top_k=len(classes) or top_k,
        min_confidence=min_confidence,
        prior=prior,
        always_answer=always_answer,
    )
    items = items_of(images, path_column or (), image_folder)
    if (predictions := _shared_out(answer, items) if has_ranks else answer(items)) is not None:
        spreadsheet.write(spreadsheet.of_predictions(predictions, top_k, classes), out)


def _shared_out(answer: Callable[[Any], Iterable[Any]], items: Iterable[Any]) -> Iterator[Any] | None:
    """Under torchrun, the images are dealt in turn. The first rank gets all the answers, in order."""
    from tailwise.common import ranks

    rounds = ranks.in_step(answer(islice(items, ranks.rank(), None, ranks.count())))
    if ranks.writes():
        return chain.from_iterable(rounds)
    deque(rounds, 0)
    return None


def find(
    model: AnyModel,
    images: Images,
    label: Annotated[str | None, Option("--class", metavar="NAME", help="Images that may be of this class.")] = None,
    like: Annotated[Path | None, Option(metavar="IMAGE", help="Images that resemble this one.")] = None,
    text: Annotated[str | None, Option(metavar="WORDS", help="Images that fit this description.")] = None,
    unfamiliar: Annotated[bool, Option("--unfamiliar", help="Images that fit no class, in groups.")] = False,
    limit: Annotated[int, Option(min=1, help="How many to list.")] = 100,
    out: CsvFile = None,
    overwrite: Overwrite = False,
    path_column: PathColumn = None,
    image_folder: ImageFolder = None,
    device: Device = "auto",
) -> None:
    """Rank unlabelled images, as CSV, to find those worth labelling."""
    spreadsheet.check(out, images, overwrite=overwrite)
    matches = load_model(model, device=device).find(
        images,
        label=label,
        like=like,
        text=text,
        unfamiliar=unfamiliar,
        limit=limit,
        path_column=path_column or (),
        image_folder=image_folder,
    )
    header = ("path", "score", "label", "confidence", *["group"] * unfamiliar)
    spreadsheet.write([header, *(match[: len(header)] for match in matches)], out)


def count(
    model: AnyModel,
    images: Images,
    as_json: Json = False,
    path_column: PathColumn = None,
    image_folder: ImageFolder = None,
    device: Device = "auto",
) -> None:
    """Estimate how many images of each class a batch holds."""
    found = load_model(model, device=device).count(images, path_column=path_column or (), image_folder=image_folder)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        tables.counts(found)


@with_flags(READING | GROUPS | STRICT)
def evaluate(
    model: ModelOrExport,
    data: Data,
    as_json: Json = False,
    prior: Prior = None,
    always_answer: AlwaysAnswer = False,
    keep_copies: Annotated[bool, Option("--keep-copies", help="Also score images that the model has learnt.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
    **given: Any,
) -> None:
    """Score the labels that predict gives to labelled images. If DATA has splits, the test split is scored."""
    loaded = tailwise.load(model, device=device, precision=precision)
    scores = loaded.evaluate(data, prior=prior, always_answer=always_answer, keep_copies=keep_copies, **given)
    if scores["accuracy"] is None:
        raise TailwiseError(
            "The model has learnt all of those images, so they say nothing of new ones. Pass others, or --keep-copies "
            "to score them all the same."
        )
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        tables.scores("Scores", scores)


def export(
    model: AnyModel,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    precision: Annotated[str, Option(help="float32, or int8 for a quarter of the size.")] = "float32",
    prior: Prior = None,
    always_answer: AlwaysAnswer = False,
    check_on: Annotated[
        list[Path] | None, Option(metavar="IMAGES", help="Check it on these, not on the few that the model keeps.")
    ] = None,
    reveal_single_photos: Annotated[
        bool, Option("--reveal-single-photos", help="Allow a class of one photo, whose embedding the file then holds.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX. The file has the class names and the preprocessing, but not the memory."""
    load_model(model, device="cpu").export(
        out,
        precision=precision,
        prior=prior,
        always_answer=always_answer,
        check_on=check_on or None,
        reveal_single_photos=reveal_single_photos,
        overwrite=overwrite,
    )
    log.info(f"The exported model is in {out}.")


def share(
    model: ModelFolder,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder to write to.")] = None,
    repo: Annotated[str | None, Option(metavar="NAME", help="A repository on the Hugging Face hub.")] = None,
    public: Annotated[bool, Option("--public", help="Let anyone see the repository.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model that is there.")] = False,
) -> None:
    """Make a copy with a model card, and with nothing of any one training image."""
    place = load_model(model, device="cpu").share(out, repo=repo, public=public, overwrite=overwrite)
    log.info(f"The shared copy is in {place}. Its README.md is the model card.")


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a model, a stream or studies.")],
) -> None:
    """Write DIR/report.html from the saved records."""
    from tailwise.report import write
    from tailwise.studies.results import page

    print(page.write(folder) if page.holds_studies(folder) else write(folder))


def list_choices(as_json: Json = False) -> None:
    """List the methods, recipes, augmentations and other choices."""
    from tailwise.augment import OPERATIONS
    from tailwise.methods import METHODS
    from tailwise.settings import OWN_BACKBONES, Settings, recipes
    from tailwise.studies import definition

    choices = {
        "methods": list(METHODS),
        "reproduced": [name for name, method in METHODS.items() if method.reproduced],
        "recipes": recipes.names(),
        "backbones": [
            *OWN_BACKBONES,
            "facebook/dinov2-base",
            "facebook/dinov2-small",
            "google/siglip2-base-patch16-224",
            "mobilenetv4_conv_small",
            "timm/resnet18.a1_in1k",
        ],
        "augmentations": Settings.choices("augment"),
        "mixers": Settings.choices("mix"),
        "rebalancers": Settings.choices("rebalance"),
        "operations": list(OPERATIONS),
        "studies": definition.names(),
    }
    if as_json:
        print(json.dumps(choices, indent=2))
    else:
        tables.choices(choices, {name: (method.__doc__ or "", method.reproduced) for name, method in METHODS.items()})
