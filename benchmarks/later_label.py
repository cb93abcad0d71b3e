"""Adding a label to a model of several: from a third of its images, which are labelled for that one alone."""

import argparse
import json
from pathlib import Path

import pandas as pd

import tailwise


def precisions(model: tailwise.Model, test: Path) -> dict[str, float]:
    return {name: one["average_precision"] for name, one in model.evaluate(test)["classes"].items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CSV file with the columns 'path' and 'labels'")
    parser.add_argument("test", type=Path)
    parser.add_argument("label")
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON")
    arguments = parser.parse_args()
    label, settings = arguments.label, arguments.settings
    third = pd.read_csv(arguments.train, keep_default_na=False).sample(frac=1 / 3, random_state=0)
    has = third.labels.str.contains(label, regex=False).astype(int)
    third = pd.DataFrame({"path": [arguments.train.parent / path for path in third.path], label: has})
    before = tailwise.train(arguments.train, ignore_labels=[label], **settings)
    models = {
        "before": before,
        "extended": before.extend(third, ignore_labels=[]),
        "alone": tailwise.train(third, several_labels=True, **settings),
    }
    print(json.dumps({name: precisions(model, arguments.test) for name, model in models.items()}))


if __name__ == "__main__":
    main()
