"""The model card of a shared copy."""

import re
from typing import Any

from huggingface_hub import ModelCardData
from tabulate import tabulate

from tailwise.settings import OWN_BACKBONES
from tailwise.store.trained import Trained

_LIMITS = """\
- It gives {labels} to each image, and has been scored only on images like those that it learnt.
- A class with few images to score has an uncertain recall.
- {unknown}
- It holds no training image, file name or embedding of a single image, so it cannot be extended, edited or reviewed.
  Like any trained network, its weights derive from those images, and carry no formal guarantee of privacy.
"""
# It refuses a card whose licence is not on its list.
_KNOWN_TO_THE_HUB = {"apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "cc0-1.0", "cc-by-4.0", "cc-by-nc-4.0"}
_UNKNOWN = {
    True: "It answers `unknown` for a different kind of thing, but seldom for a new class that resembles its own.",
    False: "It gives one of its classes to any image, however unrelated.",
}


def of(trained: Trained, name: str, licence_file: str) -> str:
    architecture, metrics = trained.network.architecture, trained.records.metrics
    header = ModelCardData(library_name="tailwise", pipeline_tag="image-classification")
    if licence := trained.origin.licence:
        header.license = licence if licence in _KNOWN_TO_THE_HUB else "other"
    how = "with adapters" if architecture.adapter_width else trained.encoder.role
    splits = {split: metrics[split] for split in ("test", "validation") if split in metrics}
    keys = ("mean_average_precision", "macro_f1") if trained.has_several_labels else ("balanced_accuracy", "accuracy")
    scores = [(split, _scored(about), *_headlines(about, keys)) for split, about in splits.items()]
    by_class = next(iter(splits.values()))["classes"] if splits else {}
    classes = [
        (_text(label), count, *(_share(by_class.get(label, {}), key) for key in ("support", "recall", "precision")))
        for label, count in zip(trained.classes, trained.counts.tolist(), strict=True)
    ]
    terms = (
        f"{_text(licence)}. See {licence_file}" if licence else "not recorded, so look it up before you use this model"
    )
    parts = [
        f"---\n{header.to_yaml()}\n---",
        f"# An image classifier of {len(classes):,} classes",
        f"```python\nimport tailwise\n\nprint(tailwise.load({name!r}).predict('photo.jpg')[0].label)\n```",
        f"Its backbone is {_text(architecture.backbone)}, {how}, at {architecture.image_size} pixels."
        + (f" The backbone's licence: {terms}." if architecture.backbone not in OWN_BACKBONES else ""),
        "## Scores",
        _table(scores, ["Split", "images", *(f"{key.replace('_', ' ')} (95% range)" for key in keys)])
        if scores
        else "It has not been scored.",
        "## Classes",
        _table(classes, ["Class", "trained on", "scored", "recall", "precision"]),
        "## Limits",
        _LIMITS.format(
            labels="any number of labels" if trained.has_several_labels else "one label",
            unknown=_UNKNOWN[trained.calibration.limit is not None],
        ),
    ]
    return "\n\n".join(parts)


def _scored(about: dict[str, Any]) -> str:
    count = about.get("images") or sum(row["support"] for row in about["classes"].values())
    return f"{count:,}" + ", all of them learnt" * bool(about.get("scored_learnt_images"))


def _headlines(about: dict[str, Any], keys: tuple[str, str]) -> list[str]:
    def with_interval(key: str) -> str:
        ends = about.get("intervals", {}).get(key)
        return _share(about | {"support": 1}, key) + (f" ({ends[0]:.1%} to {ends[1]:.1%})" if ends else "")

    return [with_interval(key) for key in keys]


def _share(row: dict[str, Any], key: str) -> str:
    if not row.get("support") or row[key] is None:
        return "-"
    return f"{row[key]:,}" if key == "support" else f"{row[key]:.1%}"


def _text(text: str) -> str:
    """So that Markdown takes none of it for markup."""
    return re.sub(r"([\\`*_\[\]<>|&~$!#:@])", r"\\\1", " ".join(text.split()))


def _table(rows: list[Any], header: list[str]) -> str:
    return tabulate(rows, header, "github", disable_numparse=True)
