"""The commands that look after data and models."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tailwise
from tailwise.cli import spreadsheet, tables
from tailwise.cli.options import (
    CHANNELS,
    GROUPS,
    READING,
    STRICT,
    TEST,
    AnyModel,
    CsvFile,
    Data,
    Describe,
    Descriptions,
    Device,
    Json,
    ModelFolder,
    NewClass,
    Out,
    Overwrite,
    pairs,
    with_flags,
)
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.loading import load_model


@with_flags(TEST | READING | GROUPS | CHANNELS | STRICT)
def inspect(data: Data, as_json: Json = False, **given: Any) -> None:
    """Count the classes, and find missing, broken and repeated images."""
    findings = tailwise.inspect(data, **given)
    if as_json:
        print(json.dumps(findings, indent=2))
    else:
        tables.inspection(findings)


def review(
    model: ModelFolder,
    out: CsvFile = None,
    limit: Annotated[int | None, Option(min=1, help="List only the first so many.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """List doubtful training labels, as CSV. Correct 'label' or write yes under 'confirmed', and pass it to extend."""
    spreadsheet.check(out, [], overwrite=overwrite)
    doubts = load_model(model, device=device).review()
    tables.review(doubts)
    rows = [(*doubt[:5], "", doubt.id) for doubt in doubts[:limit]]
    spreadsheet.write([("path", "label", "suggestion", "reason", "score", "confirmed", "id"), *rows], out)


def edit(
    model: ModelFolder,
    out: Out,
    rename: Annotated[list[str] | None, Option(metavar="OLD NEW", help="Two classes with one name are merged.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="CLASS", help="Remove a class and its images.")] = None,
    forget: Annotated[list[Path] | None, Option(metavar="IMAGES", help="A file, a folder or a table.")] = None,
    forget_group: Annotated[list[str] | None, Option(metavar="GROUP", help="A value of the group column.")] = None,
    describe: Describe = None,
    descriptions: Descriptions = None,
    new_class: NewClass = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model in --out.")] = False,
    device: Device = "auto",
) -> None:
    """Rename, merge, describe or drop classes, or forget images. Each flag may be repeated. MODEL is not changed."""
    edited = load_model(model, device=device).edit(
        out,
        rename=pairs(rename),
        drop=drop or (),
        forget=forget or None,
        forget_group=forget_group or (),
        describe=pairs(describe),
        descriptions=descriptions,
        new_class=new_class or (),
        overwrite=overwrite,
    )
    tables.run(edited.metrics)
    log.info(f"The edited model is in {out}.")
    if forget or forget_group:
        log.info(f"{model} still holds those images' data, as does any other earlier version. Delete those.")


@with_flags(READING | GROUPS | STRICT)
def calibrate(
    model: AnyModel,
    out: Out,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="Labelled images that it has not learnt.")] = None,
    recall: Annotated[list[str] | None, Option(metavar="CLASS 0.95", help="May be repeated. 0 removes one.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model in --out.")] = False,
    device: Device = "auto",
    **given: Any,
) -> None:
    """Fit the confidence to your own images, and set the recall that a class must reach. MODEL is not changed."""
    recalls = {name: _share(text) for name, text in pairs(recall)}
    loaded = load_model(model, device=device)
    tables.run(loaded.calibrate(data, out, recall=recalls, overwrite=overwrite, **given).metrics, "validation")
    log.info(f"The calibrated model is in {out}.")


def _share(text: str) -> float:
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise TailwiseError(f"--recall takes a class and then a number such as 0.95, not {text!r}.") from None


def cache(
    images: Annotated[list[Path] | None, Argument(metavar="[IMAGES]...", help="Clear only these.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete what it holds, of IMAGES or of all.")] = False,
    as_json: Json = False,
) -> None:
    """Show how large the cache of features and decoded images is, or clear it."""
    about = tailwise.cache(clear=clear, images=images or None)
    if images:
        log.info(f"Cleared {about['cleared']:,} embeddings of those images, and all decoded pixels.")
    if as_json:
        print(json.dumps(about, indent=2))
    else:
        tables.cache(about)
