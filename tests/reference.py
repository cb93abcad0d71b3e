"""`python -m tests.reference` writes docs/reference.md from the docstrings, whose examples `test_docs.py` runs."""

import inspect
import re
from pathlib import Path

import tailwise

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_START = """# Python reference

These mirror the commands. A problem that you can fix raises `tailwise.TailwiseError`, and progress goes to the logger
`tailwise`. In the examples, `photos/` has the classes hat, shirt and shoes, and `model` is trained on it.
[Your own loop](own-loop.md) covers the parts that work alone.
"""


def _members():
    return {name: value for kind in tailwise.Model.__mro__[-2::-1] for name, value in vars(kind).items()}


def documented():
    functions = ("train", "load", "compare", "inspect", "stream", "study", "cache", "Model", "Prediction", "Scores")
    later = {name: getattr(tailwise, name) for name in ("Export", "Classifier", "fit_head", "Head")}
    later |= {f"Head.{name}": getattr(tailwise.Head, name) for name in ("predict", "predict_proba")}
    members = {f"Model.{name}": value for name, value in _members().items() if inspect.isfunction(value)}
    return (
        {name: getattr(tailwise, name) for name in functions}
        | {n: m for n, m in members.items() if "._" not in n}
        | later
    )


def _section(name, value):
    call = ""
    if inspect.isfunction(value):
        parameters = [
            p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values() if p.name != "self"
        ]
        call = str(inspect.Signature(parameters))
    text, _, example = inspect.getdoc(value).partition(">>>")
    if value is tailwise.Model:
        properties = {name: inspect.getdoc(each) for name, each in vars(value).items() if isinstance(each, property)}
        text += "".join(f"- `{name}`: {about}\n" for name, about in properties.items())
    return f"\n### `{name}{call}`\n\n{text.strip()}\n" + f"\n```pycon\n>>>{example}\n```\n" * bool(example)


def page():
    return _START + re.sub(r"\n{3,}", "\n\n", "".join(_section(*entry) for entry in documented().items()))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
