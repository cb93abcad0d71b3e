"""The arguments and flags that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tailwise.errors import TailwiseError
from tailwise.progress import log

_DATA = "Class folders, Parquet, a list of 'path label' lines, or cifar10, cifar100 or food101."
Data = Annotated[str, Argument(metavar="DATA", help=_DATA)]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
_DEVICE, _PRECISION = "auto, cpu, cuda, cuda:N or mps.", "auto, float32 or bf16."
Device = Annotated[str, Option(help=_DEVICE)]
Precision = Annotated[str, Option(help=_PRECISION)]

# Unless given, each is left to the recipe.
_TRAINING: dict[str, tuple[Any, Any]] = {
    "test": (str, Option(metavar="DATA", help="Images to score, in place of DATA's test split.")),
    "recipe": (
        str,
        Option(metavar="NAME|FILE", help="A shipped recipe or a TOML file; see `tailwise list`."),
    ),
    "method": (str, Option(help="How to learn; see `tailwise list`.")),
    "backbone": (str, Option(help="resnet32 or resnet32-conv.")),
    "augment": (str, Option(help="none (crop and mirror only) or curriculum.")),
    "mix": (str, Option(help="none, cmo or remix.")),
    "cutout": (bool, Option("--cutout/--no-cutout", help="Black out a square in every image.")),
    "epochs": (int, Option(help="Epochs per phase. Milestones scale with it.")),
    "batch_size": (int, Option(help="Images per step.")),
    "image_size": (int, Option(help="The side, in pixels, that images are resized to.")),
    "imbalance": (float, Option(metavar="RATIO", help="Cut a long tail from the training images.")),
    "classes": (int, Option(metavar="N", help="Keep a fixed random subset of the classes.")),
    "validation": (float, Option(metavar="FRACTION", help="Hold out this much of each class, and score it.")),
    "memory": (int, Option(metavar="PER_CLASS", help="Training images that the model keeps, for extending.")),
    "memory_budget": (int, Option(metavar="TOTAL", help="The same, as a total over all classes.")),
    "strict": (bool, Option("--strict", help="Refuse unreadable images instead of skipping them.")),
    "seed": (int, Option(help="Seeds the weights, the batches, the augmentation and the hold-out.")),
    "device": (str, Option(help=_DEVICE)),
    "precision": (str, Option(help=_PRECISION)),
    "compile": (bool, Option("--compile", help="Use torch.compile: a slow start, then faster steps.")),
    "resume": (bool, Option("--resume", help="Go on from the last checkpoint in --out.")),
    "overwrite": (bool, Option("--overwrite", help="Replace the run or model in --out.")),
    "set": (list[str], Option("--set", metavar="KEY=VALUE", help="Any other setting. May be repeated.")),
}


def with_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared flags to a command, whose `**given` then gets those that the user gave."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        assignments = dict(map(_assignment, arguments.pop("set") or []))
        given = {name: value for name, value in arguments.items() if value is not None}
        for name in assignments.keys() & {*given, "test", "recipe", "resume", "overwrite"}:
            raise TailwiseError(f"Give {name} once, as --{name.replace('_', '-')} and not through --set.")
        try:
            command(**given, **assignments)
        except KeyboardInterrupt:
            log.info("Stopped. To go on from the last finished epoch, repeat the command with --resume.")
            raise

    own = list(inspect.signature(command).parameters.values())[:-1]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag])
        for name, (kind, flag) in _TRAINING.items()
    ]
    wrapper.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
    return wrapper


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise TailwiseError(f"--set needs KEY=VALUE, not {text!r}.")
    name = name.strip().lower().replace("-", "_")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value.strip()
