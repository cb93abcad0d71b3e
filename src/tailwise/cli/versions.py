"""The commands that tell one version of a model from another."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

import tailwise
from tailwise.cli.options import GROUPS, READING, STRICT, Data, Device, Json, ModelOrExport, with_flags
from tailwise.cli.tables import say, table
from tailwise.common.errors import some

if TYPE_CHECKING:
    from tailwise.workflows.compare import Comparison, Difference

_LISTED, _CLASSES = 10, 30
_HEADLINES = {
    "balanced_accuracy": "balanced accuracy",
    "accuracy": "accuracy",
    "mean_average_precision": "mean average precision",
    "macro_f1": "macro F1",
}


def info(model: ModelOrExport, as_json: Json = False) -> None:
    """Show a model's classes, encoder, parent, dates and changes."""
    about = tailwise.load(model, device="cpu").info()
    if as_json:
        print(json.dumps(about, indent=2))
        return
    encoder, parent = about["encoder"], about.get("parent")
    lines = {
        "Kind": about["kind"] + (f", version {about['version']}" if about.get("version") else ""),
        "Id": about.get("id"),
        "Parent": parent and parent["id"] + (f", in the folder {parent['name']}" if parent["name"] else ""),
        "Created": about.get("created"),
        "Changed": about.get("changed"),
        "Encoder": ", ".join(
            [*filter(None, map(encoder.get, ("backbone", "role"))), f"{encoder['image_size']} pixels"]
        ),
        "Method": about.get("method"),
        "Confirmed labels": about.get("confirmed") and f"{about['confirmed']:,}",
        "Measured on": ", ".join(f"{count:,} {use} images" for use, count in about.get("measured", {}).items()),
    }
    for title, text in lines.items():
        if text:
            say(f"{title}: {text}")
    rows = [
        (one["name"], one["images"], ", ".join(one.get("former_names", ())), one.get("recall"))
        for one in about["classes"]
    ]
    table(["Class", "images", "formerly", "wanted recall"], rows)
    for one in about["classes"]:
        if one.get("description"):
            say(f"{one['name']}: {one['description']}")
    if changes := about.get("changes"):
        listed = [
            (one["version"], (one["date"] or "-")[:10], one["kind"], one["images"], _classes(one)) for one in changes
        ]
        table(["Version", "date", "change", "images", "classes"], listed)


def _classes(change: Mapping[str, Any]) -> str:
    renames = [f"{old} to {new}" for old, new in zip(change["classes"], change["new_names"], strict=False)]
    return some(renames or change["classes"], 3)


@with_flags(READING | GROUPS | STRICT)
def compare(
    old: Annotated[str, Argument(metavar="OLD", help="The model or export that is in use.")],
    new: Annotated[str, Argument(metavar="NEW", help="The one that is to replace it.")],
    data: Data,
    as_json: Json = False,
    keep_copies: Annotated[bool, Option("--keep-copies", help="Also use images that either has learnt.")] = False,
    device: Device = "auto",
    **given: Any,
) -> None:
    """Compare two models or exports on labelled images. The exit status is 1 if NEW is clearly worse."""
    first, second = (
        tailwise.load(one, device="auto" if one.lower().endswith(".onnx") else device) for one in (old, new)
    )
    found = tailwise.compare(first, second, data, keep_copies=keep_copies, **given)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _comparison(found)
    if found["is_worse"]:
        raise Exit(1)


def _comparison(found: "Comparison") -> None:
    def row(name: str, one: "Difference") -> tuple[str | float, ...]:
        ends = " to ".join(f"{100 * end:+.1f}" for end in one["interval"])
        return (
            name,
            one["images"],
            one["old"],
            one["new"],
            f"{100 * one['change']:+.1f}",
            ends,
            "worse" * one["is_worse"],
        )

    header = ["images", "old", "new", "change", "95% interval", ""]
    are_several = "macro_f1" in found
    overall = {key: cast("Difference", one) for key, one in found.items() if key in _HEADLINES}
    table(
        ["Overall", *header],
        [row(_HEADLINES[key], one)[: 6 if key == "accuracy" else 7] for key, one in overall.items()],
    )
    classes = sorted(found["classes"].items(), key=lambda entry: (not entry[1]["is_worse"], entry[1]["change"]))
    table(
        [("F1" if are_several else "Recall") + ", the greatest losses" * (len(classes) > _CLASSES), *header],
        [row(*one) for one in classes[:_CLASSES]],
    )
    if added := found["new_classes"]:
        say(f"Recall of the new classes: {some([f'{name} {recall:.1%}' for name, recall in added.items()], _LISTED)}.")
    for title, images in (("Broken", found["broken"]), ("Fixed", found["fixed"])):
        say(f"{title}: {len(images):,} images" + ", of which --json lists all" * (len(images) > _LISTED))
        for image in images[:_LISTED]:
            say(f"  {image['path']}: {image['old'] or 'no label'}, and now {image['new'] or 'no label'}")
    worse = [
        *["overall"] * any(one["is_worse"] for key, one in overall.items() if key != "accuracy"),
        *(f"for {name}" for name, one in classes if one["is_worse"]),
    ]
    say(f"NEW is clearly worse {some(worse)}." if worse else "NEW is not clearly worse, overall or for any class.")
