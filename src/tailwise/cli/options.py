"""The arguments and flags that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.common.toml import as_key

_DATA = "A folder or archive of images, a table, a data set such as COCO or YOLO, cifar10, cifar100 or food101."
Data = Annotated[str, Argument(metavar="DATA", help=_DATA)]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
# Text, since a Path would drop the "./" that tells a folder from a repository.
AnyModel = Annotated[str, Argument(metavar="MODEL", help="A model's folder, or owner/name[@revision] on the hub.")]
ModelOrExport = Annotated[
    str, Argument(metavar="MODEL", help="A model's folder, an export, or owner/name[@revision] on the hub.")
]
Out = Annotated[Path, Option(help="The folder to write to.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
_DEVICE, _PRECISION = "auto, cpu, cuda, cuda:N or mps.", "auto, float32 or bf16."
Device = Annotated[str, Option(help=_DEVICE)]
Precision = Annotated[str, Option(help=_PRECISION)]
Prior = Annotated[
    str | None,
    Option(
        help="uniform gives rare classes an equal chance; training is best for plain accuracy. Default: as trained."
    ),
]
AlwaysAnswer = Annotated[bool, Option("--always-answer", help="Give a class even to an image unlike any learnt.")]
Images = Annotated[list[Path], Argument(metavar="IMAGES|TABLE...", help="Image files, folders of them, or tables.")]
CsvFile = Annotated[Path | None, Option(metavar="FILE", help="A .csv, .tsv or .xlsx file, not standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file.")]
ImageFolder = Annotated[Path | None, Option("--images", metavar="FOLDER", help="Where a table's images are.")]
NewClass = Annotated[
    list[str] | None, Option(metavar="NAME", help="A new name that is meant, though it looks like a slip.")
]

Describe = Annotated[
    list[str] | None, Option(metavar="CLASS TEXT", help="Say what a class looks like; it then needs no images.")
]
Descriptions = Annotated[Path | None, Option(metavar="TABLE", help="The same, in the columns class and description.")]

Flags = dict[str, tuple[Any, Any]]
Command = Callable[..., None]
READING: Flags = {
    "path_column": (
        list[str],
        Option(metavar="COLUMN", help="The table's files or ids, by name or number. Repeat it for folder, then file."),
    ),
    "label_column": (str, Option(metavar="COLUMN", help="The table's labels, or a,b,c for columns of yes and no.")),
    "label_separator": (str, Option(metavar="S", help="What stands between an image's labels: |, space or none.")),
    "several_labels": (bool, Option("--several-labels", help="An image may have any number of labels.")),
    "whole_images": (bool, Option("--whole-images", help="Take each image with all its labels, and not its boxes.")),
    "exclude": (list[str], Option(metavar="GLOB", help="Files or folders to leave out. May be repeated.")),
    "split_column": (str, Option(metavar="COLUMN", help="The table's splits, or none to ignore all splits.")),
    "label_depth": (int, Option(metavar="N", help="The level of nested folders that names the classes, from 1.")),
    "exact_labels": (bool, Option("--exact-labels", help="Keep labels apart that differ only in case or spacing.")),
    "images": (Path, Option(metavar="FOLDER", help="Where the table's images are, if not beside or below it.")),
    "ignore_labels": (list[str], Option("--ignore-label", metavar="LABEL", help="Leave it out. May be repeated.")),
}
PathColumn = Annotated[list[str] | None, READING["path_column"][1]]
TEST: Flags = {"test": (str, Option(metavar="DATA", help="Test images, in place of DATA's test split."))}
STRICT: Flags = {
    "strict": (bool, Option("--strict", help="Refuse even a few unreadable images.")),
    "skip_unreadable": (bool, Option("--skip-unreadable", help="Go on, however many images are unreadable.")),
}
GROUPS: Flags = {
    "group_column": (str, Option(metavar="COLUMN", help="Images that belong together, as of one camera or patient.")),
    "group_pattern": (str, Option(metavar="REGEX", help="The same, found in each image's path.")),
}
CHANNELS: Flags = {"channels": (str, Option(metavar="1,2,3", help="The bands to take as red, green and blue."))}
# Unless given, each is left to the recipe.
TRAINING: Flags = {
    **TEST,
    "recipe": (
        str,
        Option(metavar="NAME|FILE", help="One from `tailwise list`, or TOML. train has auto, and stream frozen."),
    ),
    "method": (str, Option(help="How to learn; see `tailwise list`.")),
    "backbone": (str, Option(help="A timm name, a hub repository, a folder, resnet32 or resnet32-conv.")),
    "augment": (str, Option(help="none (crop and mirror only), curriculum, or a policy from `tailwise list`.")),
    "mix": (str, Option(help="none, cmo, remix or mixup.")),
    "rebalance": (str, Option(help="Afterwards: none, lws, crt, tau-norm or logit-adjust.")),
    "cutout": (bool, Option("--cutout/--no-cutout", help="Black out a square in every image.")),
    "epochs": (int, Option(help="Epochs per phase. Milestones scale with it.")),
    "batch_size": (int, Option(help="Images per step.")),
    "image_size": (int, Option(help="The side, in pixels, that images are resized to.")),
    "no_crop": (bool, Option("--no-crop/--crop", help="Keep the whole image (default if pretrained), or its centre.")),
    "imbalance": (float, Option(metavar="RATIO", help="Cut a long tail from the training images.")),
    "classes": (int, Option(metavar="N", help="Keep a fixed random subset of the classes.")),
    "validation": (
        float,
        Option(
            metavar="FRACTION", help="The share to hold out and score. frozen cross-validates instead; 0 turns it off."
        ),
    ),
    **GROUPS,
    **CHANNELS,
    "keep_copies": (bool, Option("--keep-copies", help="Learn and score every image, even copies and known ones.")),
    "memory": (int, Option(metavar="PER_CLASS", help="Training images that the model keeps, for extending.")),
    "memory_budget": (int, Option(metavar="TOTAL", help="The same, as a total over all classes.")),
    **READING,
    **STRICT,
    "seed": (int, Option(help="Seeds the weights, the batches, the augmentation and the hold-out.")),
    "device": (str, Option(help=_DEVICE)),
    "precision": (str, Option(help="auto, float32, bf16, or int8 for a fixed encoder.")),
    "compile": (bool, Option("--compile", help="Use torch.compile: a slow start, then faster steps.")),
    "tensorboard": (bool, Option("--tensorboard", help="Log each epoch to OUT/tensorboard.")),
    "resume": (bool, Option("--resume", help="Go on from the last checkpoint in --out.")),
    "overwrite": (bool, Option("--overwrite", help="Replace the run or model in --out.")),
    "set": (list[str], Option("--set", metavar="KEY=VALUE", help="Any other setting. May be repeated.")),
}
STUDYING: Flags = TEST | READING | {name: TRAINING[name] for name in ("device", "precision", "compile", "set")}


def with_flags(flags: Flags) -> Callable[[Command], Command]:
    """Add shared flags to a command, whose `**given` then gets those that the user gave."""
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag])
        for name, (kind, flag) in flags.items()
    ]

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]

        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            assignments = dict(map(_assignment, arguments.pop("set", None) or []))
            given = {name: value for name, value in arguments.items() if value is not None or name not in flags}
            for name in assignments.keys() & {*given, *flags.keys() & {"test", "recipe", "resume", "overwrite"}}:
                raise TailwiseError(f"Give {name} once, as --{name.replace('_', '-')} and not through --set.")
            try:
                command(**given, **assignments)
            except KeyboardInterrupt:
                if "resume" in flags:
                    log.info("Stopped. To go on from the last finished epoch, repeat the command with --resume.")
                elif flags is STUDYING:
                    log.info("Stopped. To go on from the last finished epoch, repeat the command.")
                raise

        wrapper.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
        return wrapper

    return decorate


def pairs(values: list[str] | None) -> list[tuple[str, str]]:
    """Of a flag that takes two values."""
    return list(zip(values[::2], values[1::2], strict=True)) if values else []


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise TailwiseError(f"--set needs KEY=VALUE, not {text!r}.")
    name = as_key(name)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value.strip()
