import json
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer.main

from tailwise import TailwiseError
from tailwise.cli.main import app
from tailwise.methods import METHODS, register
from tailwise.settings import Settings
from tests.helpers import colours, examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_examples_run_and_the_model_outlives_its_method():
    with mock.patch.dict(METHODS):
        exec("\n".join(examples("own-loop.md")), scope := {"__name__": "example"})
        with pytest.raises(TailwiseError, match="named ce already"):
            register(type("Twin", (scope["LabelAware"],), {"name": "ce", "__module__": "example"}))
    assert scope["mine"].settings["smoothing"] == 0.2
    assert scope["mine"].extend(colours({"red": 3})).settings["method"] == "gradient-reweighting"


def test_an_installed_package_offers_its_method_on_the_command_line(tmp_path):
    (tmp_path / "mine.py").write_text("import torch\n" + examples("own-loop.md")[-1].partition("mine = ")[0])
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text("[tailwise.methods]\nmine = mine\n")
    listed = subprocess.check_output([sys.executable, "-m", "tailwise", "list", "--json"], cwd=tmp_path)
    assert "label-aware" in json.loads(listed)["methods"]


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
