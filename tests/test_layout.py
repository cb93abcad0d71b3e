"""The rules of docs/architecture.md that the import contract cannot hold."""

import re
from pathlib import Path

import typer.main

import tailwise
from tailwise.cli.main import app

SOURCE = Path(tailwise.__file__).parent
ABOVE_THE_ROADS = ("cli/", "studies/", "workflows/", "model.py", "store/migrations/")


def files_with(pattern):
    found = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text(encoding="utf-8")))
    return {path.relative_to(SOURCE).as_posix() for path in found}


def test_only_the_migrations_know_an_earlier_format():
    assert {str(Path(name).parent.as_posix()) for name in files_with(r"(?i)formats?[ _-][12]\b")} == {
        "store/migrations"
    }


def test_nothing_below_the_workflows_asks_which_kind_of_model_it_has():
    by_type = r"isinstance\([^)]*\b(Fixed|Embeddings|Head)\b"
    by_presence = r"(if|and|or) \S*\.encoder(:| and| or| else| is)"
    asking = files_with(rf"\.frozen\b|\[.frozen.\]|{by_type}|{by_presence}")
    assert {name for name in asking if not name.startswith(ABOVE_THE_ROADS)} == {"encoders/fixed.py"}  # which opens one


def test_the_architecture_leads_to_each_commands_file_and_names_only_files_that_exist():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([\w/]+\.py)`", page))
    for name in named - {name for name in named if name.startswith("tests/")}:
        assert any((SOURCE / folder / name).exists() for folder in ("", "workflows", "workflows/steps")), name
    for command in typer.main.get_command(app).commands:
        assert (SOURCE / "workflows" / f"{command}.py").exists() or re.search(rf"`{command}` is in `", page), command
