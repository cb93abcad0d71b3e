"""The command line: its commands, and what holds for the whole process."""

import io
import logging
import sys
from itertools import islice
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

import tailwise
from tailwise.cli import keeping, learning, using, versions
from tailwise.common.errors import TailwiseError
from tailwise.common.escaping import for_terminal
from tailwise.common.process import tune_process
from tailwise.common.progress import console, log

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


class _WithPairs(TyperCommand):
    """Typer has no annotation for a flag that takes two values and may be repeated."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--rename A B` is read as `--rename A --rename B`."""
        spelt, rest = [], iter(args)
        for argument in rest:
            flag, equals, first = argument.partition("=")
            if flag in ("--rename", "--recall", "--describe"):
                pair = [first] * bool(equals) + list(islice(rest, 2 - bool(equals)))
                if len(pair) < 2 or any(value.startswith("--") for value in pair):
                    raise TailwiseError(f"{flag} takes two values.")
                spelt += [f"{flag}={value}" for value in pair]
            else:
                spelt.append(argument)
        return super().parse_args(ctx, spelt)


for _command in (
    *(learning.demo, keeping.inspect, learning.train, learning.extend, using.predict, using.evaluate, using.export),
    *(using.share, versions.info, versions.compare),
    *(
        keeping.review,
        keeping.edit,
        keeping.calibrate,
        using.find,
        using.count,
        learning.stream,
        learning.study,
        using.report,
    ),
    keeping.cache,
):
    app.command(cls=_WithPairs)(_command)
app.command("list")(using.list_choices)


class _ToConsole(logging.Handler):
    """Prints above a progress bar instead of through it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + for_terminal(record.getMessage()), soft_wrap=True)


def main() -> None:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it would be in a code page of 256 letters
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    log.handlers = [_ToConsole()]
    log.setLevel(logging.INFO)
    try:
        app(prog_name="tailwise")
    except (TailwiseError, OSError) as error:
        log.error(error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        log.error(f"That needs the package {error.name}, which an install for serving lacks. Install all of tailwise.")
        sys.exit(1)
