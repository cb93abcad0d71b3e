"""Whether a photo model tells the truth about itself: its forecast, `unknown`, `review` and operating points.

Prints one JSON object. The test images are only ever scored.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

import tailwise
from benchmarks.photos import timed
from tailwise.common.files import cache_folder
from tailwise.data.readers import for_scoring
from tailwise.settings import Reading


def table(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path, usecols=["path", "label"])
    return rows.assign(path=[str(path.parent / name) for name in rows.path])


def strangers(data: str) -> list:
    listing = for_scoring(data, Reading())
    return [item.content for item in listing.source.fetch(listing.rows[:: len(listing) // 200][:200])]


def forecast(model: tailwise.Model) -> dict:
    validation, test = (model.metrics[split] for split in ("validation", "test"))
    both = {kind: scores["balanced_accuracy"] for kind, scores in validation["forecasts"].items()}
    return both | {"range": validation["intervals"]["balanced_accuracy"], "test": test["balanced_accuracy"]}


def bursts(table: pd.DataFrame, shots: int = 4) -> tuple[list[Image.Image], list[str]]:
    """Each photo several times, from a slightly different place and in other light."""
    rng, images = np.random.default_rng(0), []
    for path in table.path.repeat(shots):
        with Image.open(path) as photo:
            margins = rng.uniform(0, 0.12, 4) * (photo.size * 2) * [1, 1, -1, -1] + (0, 0, *photo.size)
            shot = photo.convert("RGB").rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR).crop(tuple(margins))
        images.append(ImageEnhance.Brightness(shot).enhance(rng.uniform(0.8, 1.2)))
    return images, table.label.repeat(shots).tolist()


def planted(table: pd.DataFrame, seed: int, recipe: dict) -> dict:
    """How many of 100 labels that were changed at random lead a review."""
    rng, classes = np.random.default_rng(seed), sorted(set(table.label))
    changed = table.copy()
    rows = rng.choice(len(table), 100, replace=False)
    changed.loc[rows, "label"] = [rng.choice([c for c in classes if c != label]) for label in table.label[rows]]
    wrong = {Path(path).name for path in table.path[rows]}
    names = [Path(doubt.path).name for doubt in tailwise.train(changed, validation=0, **recipe).review()]
    return {f"first_{count}": len(wrong.intersection(names[:count])) for count in (100, 200)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CSV file with the columns 'path' and 'label'")
    parser.add_argument("test", type=Path)
    parser.add_argument("strangers", help="labelled images of something else; 200 of their test split are used")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    arguments = parser.parse_args()
    train, test, recipe = (
        table(arguments.train),
        table(arguments.test),
        {"recipe": "frozen", "backbone": arguments.backbone},
    )
    with tempfile.TemporaryDirectory() as scratch:
        model = tailwise.train(train, folder := Path(scratch) / "model", test=test, **recipe)
        seconds = {
            "edit": timed(
                "edit", folder, "--out", folder.with_name("edited"), "--drop", model.classes[0], cache=cache_folder()
            ),
            "review": timed("review", folder, cache=cache_folder()),
        }
    others = strangers(arguments.strangers)
    late = sorted(model.classes)[::4]
    partial = model.edit(drop=late).evaluate(test[test.label.isin(late)].assign(label=model.classes[1]))

    large = [name for name, row in model.metrics["test"]["classes"].items() if row["support"] >= 100]
    careful = {name: model.calibrate(recall={name: 0.9}).evaluate(test)["classes"][name] for name in large}
    rarest = sorted(model.counts, key=model.counts.get)[:6]
    flagged = pd.Series([doubt.label for doubt in model.review(limit=200)])
    small = {"backbone": "facebook/dinov2-small", "image_size": 112}
    report = {
        "backbone": arguments.backbone,
        "hardware": model.metrics["hardware"],
        "forecast": forecast(model),
        "forecast_on_bursts": forecast(
            tailwise.train(
                bursts(train.groupby("label").head(20)), test=test.groupby("label").head(40), recipe="frozen", **small
            )
        ),
        "turned_away": {
            "own": model.metrics["test"]["turned_away"],
            "strangers": model.evaluate((others, [model.classes[0]] * len(others)))["turned_away"],
            "withheld_classes": partial["turned_away"],
        },
        "planted": [planted(train, seed, recipe) for seed in range(3)],
        "six_rarest": {
            "share_of_images": sum(map(model.counts.get, rarest)) / len(train),
            "share_of_first_200": flagged.isin(rarest).mean(),
        },
        "recall_of_0.9": {name: {key: careful[name][key] for key in ("recall", "precision")} for name in large},
        "seconds": seconds,
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
