"""Whether a rare class reaches the user: through `unknown`, the balance of the classes, and an 8-bit export.

Prints one JSON object. The test images are only ever scored.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

import tailwise
from benchmarks import frames
from benchmarks.trust import strangers, table


def recalls(model, data, **options) -> dict[str, float]:
    return {name: row["recall"] for name, row in model.evaluate(data, **options)["classes"].items()}


def four_defects(root: Path, others: list) -> dict:
    small = {"size": (160, 120), "scratch": 0.2, "play": 0.7}
    train, test = frames.write(root / "a", 4000, 4, 1, **small), frames.write(root / "b", 400, 100, 2, **small)
    model = tailwise.train(train, recipe="frozen", backbone="mobilenetv4_conv_small", image_size=64)
    return {
        "recall": recalls(model, test),
        "recall_with_the_uniform_prior": recalls(model, test, prior="uniform"),
        "scratches_among_the_first_100_found": sum("scratch" in m.path for m in model.find(test, label="scratch")),
        "strangers_turned_away": turned_away(model, others),
    }


def eight_bits(root: Path) -> dict:
    train, test = frames.write(root / "c", 200, 24, 1), frames.write(root / "d", 60, 30, 2)
    model = tailwise.train(train, recipe="frozen", backbone="facebook/dinov2-small")
    model.export(file := root / "model.onnx", precision="int8")
    exported = recalls(tailwise.load(file), test)
    return {"model": recalls(model, test), "export": exported, "megabytes": round(file.stat().st_size / 1e6, 1)}


def single_photos(train: pd.DataFrame, test: pd.DataFrame, backbone: str, seed: int) -> dict:
    largest, shuffled = train.label.mode()[0], train.sample(frac=1, random_state=seed)
    few = pd.concat(
        [shuffled[shuffled.label == largest][:60], shuffled[shuffled.label != largest].groupby("label").head(1)]
    )
    model, report = tailwise.train(few, recipe="frozen", backbone=backbone), {}
    for name, prior in {"default": None, "uniform": "uniform"}.items():
        own = pd.Series(recalls(model, test, prior=prior))
        report[name] = {"large_class": own[largest], "single_photos": own.drop(largest).mean()}
    return report


def small_set(part: pd.DataFrame, test: pd.DataFrame, others: list, backbone: str) -> dict:
    model = tailwise.train(part, recipe="frozen", backbone=backbone)
    return {"own": model.evaluate(test)["turned_away"], "strangers": turned_away(model, others)}


def turned_away(model: tailwise.Model, images: list) -> float:
    return model.evaluate((images, [model.classes[0]] * len(images)))["turned_away"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CSV file with the columns 'path' and 'label'")
    parser.add_argument(
        "test", type=Path, help="the same; of it, 60 of the largest class and 25 of each other are used"
    )
    parser.add_argument("strangers", help="labelled images of something else; 200 of their test split are used")
    parser.add_argument("--backbone", default="facebook/dinov2-base", help="for the photos")
    arguments = parser.parse_args()
    train, test, others = table(arguments.train), table(arguments.test), strangers(arguments.strangers)
    test = test[test.groupby("label").cumcount() < 25 + 35 * (test.label == train.label.mode()[0])]
    draws = [train.sample(frac=1, random_state=seed) for seed in range(3)]
    with tempfile.TemporaryDirectory() as scratch:
        report = {"4000_to_4": four_defects(Path(scratch), others), "int8": eight_bits(Path(scratch))}
    report |= {
        "60_and_single_photos": [single_photos(train, test, arguments.backbone, seed) for seed in range(3)],
        "unknown_with_140_photos": [small_set(draw[:140], test, others, arguments.backbone) for draw in draws],
        "unknown_with_2_a_class": [
            small_set(draw.groupby("label").head(2), test, others, arguments.backbone) for draw in draws
        ],
    }
    print(json.dumps(report | {"backbone": arguments.backbone, "test_photos": len(test)}, indent=2))


if __name__ == "__main__":
    main()
