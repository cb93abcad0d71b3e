import doctest
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer.main

import tailwise
from benchmarks import papers
from tailwise import TailwiseError
from tailwise.cli.main import app
from tailwise.cli.options import _assignment
from tailwise.methods import METHODS, register
from tailwise.settings import Settings
from tailwise.studies import definition
from tailwise.workflows.auto import choosing
from tests import reference
from tests.helpers import colours, examples, write_folders

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors(path)), (target, anchor)
    for line in re.findall(r"^tailwise (\w.*)", text.replace("\\\n", ""), re.M):
        name, *arguments = shlex.split(line, comments=True)
        given = commands[name].make_context(name, arguments).params  # which refuses missing, extra and mistyped ones
        if name in ("train", "stream"):
            settings = {
                key: value
                for key, value in given.items()
                if key in Settings.model_fields and value not in (None, (), [])
            }
            choosing.resolve(given["recipe"] or "auto", settings | dict(map(_assignment, given["set"] or ())))
        if name == "study":
            definition.read(given["name"])


def test_the_claims_and_the_marks_on_methods_follow_the_records():
    assert papers.PAGE.read_text(encoding="utf-8") == papers.page(), "Run `python -m benchmarks.papers`."
    marked = set(re.findall(r"`([\w-]+)`\S* ✓", (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")))
    assert marked == papers.reproduced() == {name for name, method in METHODS.items() if method.reproduced}


def test_the_best_recipe_has_the_settings_that_were_scored():
    scored = papers.records("reproduction", "ProCo")[0]["settings"]
    given = {"imbalance": 100, "evaluate_every": 0, "keep_copies": True}
    settings = choosing.resolve("cifar-lt-best", given).main.settings.model_dump(mode="json")
    shared = scored.keys() & settings.keys()  # later versions add settings
    assert {name: settings[name] for name in shared} == {name: scored[name] for name in shared}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_current_and_its_examples_run(backbones, tmp_path, monkeypatch):
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `python -m tests.reference`."
    monkeypatch.chdir(tmp_path)
    names = {"red": "hat", "green": "shirt", "blue": "shoes", "pink": "scarf"}
    sets = {"photos": {"red": 12, "green": 24, "blue": 17}, "new-photos": {"pink": 6}}
    for seed, (folder, counts) in enumerate((sets | {"test-photos": dict.fromkeys(sets["photos"], 3)}).items()):
        images, labels = colours(counts, seed)
        write_folders(tmp_path / folder, images, [names[label] for label in labels])
    (tmp_path / "photos/shoes/052.png").rename(tmp_path / "photos/shirt/052.png")
    (tmp_path / "my-backbone").symlink_to(backbones["transformers"])
    scope = {"tailwise": tailwise, "model": tailwise.train("photos", "model", backbone="my-backbone", epochs=10)}
    test = doctest.DocTestParser().get_doctest(reference.page().replace("```", ""), scope, "reference", None, 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted > 12 and not result.failed
