"""All that a user's program can name. After a release, `python -m tests.surface` promises what its manual shows."""

import dataclasses
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer.main

from tailwise.cli.main import app
from tailwise.methods import METHODS
from tailwise.settings import Settings, recipes
from tailwise.studies import definition

STORED = Path(__file__).parent / "stored" / "surface.txt"
MODULES = ["tailwise", "tailwise.augment", "tailwise.losses", "tailwise.memory", "tailwise.methods"]
HELD_BY_THE_DOCS = ["Method", "Objective"]  # only as far as the tested example uses them


def _arguments(function):
    """Those that can be passed by position have it after their name."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = (each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
    return [each.name + f"@{place}" * (each.kind != each.KEYWORD_ONLY) for place, each in enumerate(named)]


def _members(path, value):
    if inspect.isfunction(value):
        yield path, _arguments(value)
    elif dataclasses.is_dataclass(value):
        yield path, [field.name for field in dataclasses.fields(value)]
    elif inspect.isclass(value) and value.__name__ not in HELD_BY_THE_DOCS:
        public = {
            name: member
            for kind in value.__mro__[::-1]
            for name, member in vars(kind).items()
            if not name.startswith("_") and kind.__module__.startswith("tailwise")
        }
        yield path, list(public)
        if "__init__" in vars(value) and value.__name__ != "Model":  # a model comes only from our functions
            public["__init__"] = value.__init__
        for name, member in public.items():
            yield from _members(f"{path}.{name}", member)


def _settings(options):
    for name, field in options.model_fields.items():
        yield name
        if get_origin(field.annotation) is Literal:
            yield from (f"{name}={choice}" for choice in get_args(field.annotation))


def offered():
    """Pairs of an owner and one of its names."""
    groups = {"recipes": recipes.names(), "studies": definition.names(), "methods": METHODS}
    groups["settings"] = list(_settings(Settings))
    groups |= {f"--method {name}": list(_settings(method)) for name, method in METHODS.items()}
    for name, command in typer.main.get_command(app).commands.items():
        groups[f"tailwise {name}"] = [flag for each in command.params for flag in each.opts + each.secondary_opts]
    for module in map(import_module, MODULES):
        groups[module.__name__] = module.__all__
        for name in module.__all__:
            groups.update(_members(f"{module.__name__}.{name}", getattr(module, name)))
    return {(owner, name) for owner, names in groups.items() for name in names}


def promised():
    lines = (line.partition(": ") for line in STORED.read_text(encoding="utf-8").splitlines())
    return {(owner, name) for owner, _, names in lines for name in names.split()}


def shown(names, checkout):
    """Those that the manual in `checkout` mentions. An argument that goes by position needs no mention of its own."""
    pages = [checkout / "README.md", *(checkout / "docs").glob("*.md")]
    text = " ".join(page.read_text(encoding="utf-8") for page in pages)
    words = set(re.findall(r"[\w-]+", text))
    words |= {
        stem.rpartition("-")[0] + ending for stem in words for ending in re.findall(r"`(-\w+)`", text)
    }  # `dada-cifar10`, `-svhn`
    words |= {word.removeprefix("--").replace("-", "_") for word in words}  # a flag is also a keyword

    def is_shown(owner, name):
        return (
            all(part in words for part in name.split("="))
            if "@" not in name
            else owner.split(".")[-1] in {*words, "__init__", "forward"}
        )

    return {(owner, name) for owner, name in names if is_shown(owner, name)}


if __name__ == "__main__":
    by_owner, checkout = {}, Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
    for owner, name in sorted(promised() | shown(offered(), checkout)):
        by_owner.setdefault(owner, []).append(name)
    STORED.write_text("".join(f"{owner}: {' '.join(names)}\n" for owner, names in by_owner.items()), encoding="utf-8")
