import re
from pathlib import Path

import pytest
import typer.main

from tailwise.cli.main import app
from tailwise.methods import METHODS
from tailwise.settings import Settings
from tests.helpers import examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_examples_run():
    exec("\n".join(examples("own-loop.md")), scope := {})
    assert scope["augmented"].shape == scope["pixels"].shape


def test_every_method_and_setting_is_described():
    described = set(re.findall(r"`([\w-]+)[`=]", "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    own = (name for method in METHODS.values() for name in method.model_fields)
    assert {*METHODS, *Settings.model_fields, *own} - described == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text, commands = page.read_text(encoding="utf-8"), typer.main.get_command(app).commands
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists()
    for name, rest in re.findall(r"^tailwise (\w+)(.*)", text.replace("\\\n", ""), re.M):
        flags = {flag for parameter in commands[name].params for flag in parameter.opts + parameter.secondary_opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= flags
