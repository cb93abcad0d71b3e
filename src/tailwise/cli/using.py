"""The commands that use a model."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tailwise
from tailwise.cli import spreadsheet, tables
from tailwise.cli.options import (
    READING,
    STRICT,
    AlwaysAnswer,
    CsvFile,
    Data,
    Device,
    ImageFolder,
    Images,
    Json,
    ModelFolder,
    Overwrite,
    PathColumn,
    Precision,
    Prior,
    with_flags,
)
from tailwise.common.progress import log


def predict(
    model: ModelFolder,
    images: Images,
    out: CsvFile = None,
    overwrite: Overwrite = False,
    top_k: Annotated[int, Option(min=1, help="How many of the likeliest classes to list.")] = 1,
    min_confidence: Annotated[float, Option(help="Answer 'unknown' below this, from 0 to 1.")] = 0,
    always_answer: AlwaysAnswer = False,
    prior: Prior = None,
    path_column: PathColumn = None,
    image_folder: ImageFolder = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Label images, as CSV."""
    spreadsheet.check(out, images, overwrite=overwrite)
    loaded = tailwise.load(model, device=device, precision=precision)
    top_k = min(top_k, len(loaded.classes))
    predictions = loaded.predict_each(
        images,
        top_k=top_k,
        min_confidence=min_confidence,
        prior=prior,
        always_answer=always_answer,
        path_column=path_column or (),
        image_folder=image_folder,
    )
    spreadsheet.write(spreadsheet.of_predictions(predictions, top_k), out)


def find(
    model: ModelFolder,
    images: Images,
    label: Annotated[str | None, Option("--class", metavar="NAME", help="Images that may be of this class.")] = None,
    like: Annotated[Path | None, Option(metavar="IMAGE", help="Images that resemble this one.")] = None,
    unfamiliar: Annotated[bool, Option("--unfamiliar", help="Images unlike all that the model has learnt.")] = False,
    limit: Annotated[int, Option(min=1, help="How many to list.")] = 100,
    out: CsvFile = None,
    overwrite: Overwrite = False,
    path_column: PathColumn = None,
    image_folder: ImageFolder = None,
    device: Device = "auto",
) -> None:
    """Rank unlabelled images, as CSV, to find those worth labelling."""
    spreadsheet.check(out, images, overwrite=overwrite)
    matches = tailwise.load(model, device=device).find(
        images,
        label=label,
        like=like,
        unfamiliar=unfamiliar,
        limit=limit,
        path_column=path_column or (),
        image_folder=image_folder,
    )
    spreadsheet.write([("path", "score", "label", "confidence"), *matches], out)


@with_flags(READING | STRICT)
def evaluate(
    model: ModelFolder,
    data: Data,
    as_json: Json = False,
    prior: Prior = None,
    keep_copies: Annotated[bool, Option("--keep-copies", help="Also score images that the model has learnt.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
    **given: Any,
) -> None:
    """Score a model on labelled images. If DATA has splits, the test split is scored."""
    scores = tailwise.load(model, device=device, precision=precision).evaluate(
        data, prior=prior, keep_copies=keep_copies, **given
    )
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        tables.scores("Scores", scores)


def export(
    model: ModelFolder,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    prior: Prior = None,
    always_answer: AlwaysAnswer = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX. The file has the class names and the preprocessing, but not the memory."""
    tailwise.load(model, device="cpu").export(out, prior=prior, always_answer=always_answer, overwrite=overwrite)
    log.info(f"The exported model is in {out}.")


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
        "recipes": recipes.names(),
        "backbones": [*OWN_BACKBONES, "facebook/dinov2-base", "facebook/dinov2-small", "timm/resnet18.a1_in1k"],
        "augmentations": Settings.choices("augment"),
        "mixers": Settings.choices("mix"),
        "rebalancers": Settings.choices("rebalance"),
        "operations": list(OPERATIONS),
        "studies": definition.names(),
    }
    if as_json:
        print(json.dumps(choices, indent=2))
    else:
        tables.choices(choices, {name: method.__doc__ or "" for name, method in METHODS.items()})
