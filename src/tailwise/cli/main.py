"""The commands."""

import atexit
import codecs
import gc
import io
import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tailwise
from tailwise import files
from tailwise.cli import spreadsheet, tables
from tailwise.cli.options import (
    READING,
    STRICT,
    STUDYING,
    TEST,
    TRAINING,
    Data,
    Device,
    Json,
    ModelFolder,
    Out,
    Precision,
    Prior,
    with_flags,
)
from tailwise.errors import TailwiseError
from tailwise.escaping import for_terminal
from tailwise.progress import console, log

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tailwise {tailwise.__version__}")
        raise typer.Exit


@app.callback()
def _tailwise(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Train image classifiers when some classes are rare, and add classes without forgetting."""


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="Keep the images and the models in this folder.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier demo in --out.")] = False,
) -> None:
    """Take a tour on handwritten digits, offline. It trains, extends, predicts and reports."""
    from tailwise.api.demo import tour

    log.info("Training four small models on scikit-learn's digits...")
    log.setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        tables.tour(tour(out or Path(scratch), overwrite=overwrite))
    print(f"Open {out / 'model' / 'report.html'} to see the report." if out else "Pass --out DIR to keep the reports.")


@app.command()
@with_flags(TEST | READING)
def inspect(data: Data, as_json: Json = False, **given: Any) -> None:
    """Count the classes, and find missing, broken and repeated images."""
    findings = tailwise.inspect(data, **given)
    if as_json:
        print(json.dumps(findings, indent=2))
    else:
        tables.inspection(findings)


@app.command()
@with_flags(TRAINING)
def train(data: Data, out: Out, **given: Any) -> None:
    """Train a classifier and save it."""
    tables.run(tailwise.train(data, out, **given).metrics)
    log.info(f"The model is in {out}. Open {out / 'report.html'} to see what it gets wrong.")


@app.command()
@with_flags(TRAINING)
def extend(model: ModelFolder, data: Data, out: Out, **given: Any) -> None:
    """Teach a model new classes, or more images of known ones. MODEL is not changed."""
    tables.run(tailwise.load(model, device="cpu").extend(data, out, **given).metrics)
    log.info(f"The extended model is in {out}, with its report.html.")


@app.command()
@with_flags(TRAINING)
def stream(
    data: Data,
    out: Out,
    tasks: Annotated[int, Option(help="Equal tasks to split the classes into, the base task not counted.")],
    base: Annotated[int, Option(help="Classes in a first task before those.")] = 0,
    order: Annotated[str, Option(help="shuffled, or ordered (largest classes first).")] = "shuffled",
    **given: Any,
) -> None:
    """Learn the classes task by task, and measure forgetting."""
    tables.stream(tailwise.stream(data, out, tasks=tasks, base=base, order=order, **given))
    log.info(f"The scores, report.html and each phase's model are in {out}.")


@app.command()
@with_flags(STUDYING)
def study(
    name: Annotated[str, Argument(metavar="NAME|FILE", help="A study from `tailwise list`, or a TOML file.")],
    data: Annotated[str, Option("--data", metavar="DATA", help="The images, as for train.")],
    out: Annotated[Path, Option(help="The folder to write to. Studies that share one share their runs.")],
    seeds: Annotated[int, Option(help="How often to repeat each run.")] = 1,
    scale: Annotated[float, Option(metavar="FRACTION", help="Shorten every schedule to this.")] = 1,
    only: Annotated[
        list[str] | None,
        Option(metavar="FILTER", help="A row, column, method or KEY=VALUE. Commas mean 'or'; repeating it, 'and'."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and estimate their time.")] = False,
    **given: Any,
) -> None:
    """Run a grid of experiments, and make its tables and plots."""
    outcome = tailwise.study(name, data, out, seeds=seeds, scale=scale, only=only or (), dry_run=dry_run, **given)
    if dry_run:
        tables.planned(outcome["runs"])
    else:
        tables.markdown(outcome["folder"] / "tables.md")
        log.info(f"The tables and plots are in {outcome['folder']}, and together in {out / 'report.html'}.")


@app.command()
def predict(
    model: ModelFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGES|TABLE...", help="Image files, folders of them, or tables.")],
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Write here, not to standard output.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
    path_column: Annotated[list[str] | None, READING["path_column"][1]] = None,
    image_folder: Annotated[
        Path | None, Option("--images", metavar="FOLDER", help="Where a table's images are.")
    ] = None,
    top_k: Annotated[int, Option(min=1, help="How many of the likeliest classes to list.")] = 1,
    min_confidence: Annotated[float, Option(help="Answer 'unknown' below this, from 0 to 1.")] = 0,
    prior: Prior = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Label images, as CSV."""
    if out is not None:
        if out.is_file() and any(path.exists() and path.samefile(out) for path in images):
            raise TailwiseError(f"{out} is one of the inputs. Choose another file.")
        if out.is_file() and out.suffix.lower() != ".csv":
            raise TailwiseError(f"{out} exists and is not a CSV file, so it is not replaced.")
        files.check_free(out, overwrite=overwrite)
    loaded = tailwise.load(model, device=device, precision=precision)
    top_k = min(top_k, len(loaded.classes))
    predictions = loaded.predict_each(
        images,
        top_k=top_k,
        min_confidence=min_confidence,
        prior=prior,
        path_column=path_column or (),
        image_folder=image_folder,
    )
    if out is None:
        spreadsheet.write(predictions, sys.stdout, top_k)
    else:
        with files.atomic(out) as file:
            spreadsheet.write(predictions, codecs.getwriter("utf-8")(file), top_k)
        log.info(f"The labels are in {out}.")


@app.command()
@with_flags(READING | STRICT)
def evaluate(
    model: ModelFolder,
    data: Data,
    as_json: Json = False,
    prior: Prior = None,
    device: Device = "auto",
    precision: Precision = "auto",
    **given: Any,
) -> None:
    """Score a model on labelled images. If DATA has splits, the test split is scored."""
    scores = tailwise.load(model, device=device, precision=precision).evaluate(data, prior=prior, **given)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        tables.scores("Scores", scores)


@app.command()
def export(
    model: ModelFolder,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    prior: Prior = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a model as ONNX. The file has the class names and the preprocessing, but not the memory."""
    tailwise.load(model, device="cpu").export(out, prior=prior, overwrite=overwrite)
    log.info(f"The exported model is in {out}.")


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a model, a stream or studies.")],
) -> None:
    """Write DIR/report.html from the saved records."""
    from tailwise.report import write

    print(write(folder))


@app.command("list")
def list_choices(as_json: Json = False) -> None:
    """List the methods, recipes, augmentations and other choices."""
    from tailwise import recipes
    from tailwise.augment import OPERATIONS
    from tailwise.methods import METHODS
    from tailwise.settings import OWN_BACKBONES, Settings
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


class _ToConsole(logging.Handler):
    """Prints above a progress bar instead of through it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + for_terminal(record.getMessage()), soft_wrap=True)


def main() -> None:
    # PyTorch's import makes a great many lasting objects. Searching them for cycles, then and at exit, takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it would be in a code page of 256 letters
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    log.handlers = [_ToConsole()]
    log.setLevel(logging.INFO)
    try:
        app(prog_name="tailwise")
    except (TailwiseError, OSError) as error:
        log.error(error)
        sys.exit(1)
