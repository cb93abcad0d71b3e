"""What the curriculum and Gradient Reweighting each add to plain fine-tuning. No test image is read.

Prints one line of JSON for each run. The seed also decides which third of the groups is held out.
"""

import argparse
import json
from itertools import product

import tailwise
from tailwise.workflows.steps import resolving

RECIPE = resolving.for_training("finetune", {}).settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--group-column", required=True)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=RECIPE.epochs)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cutout", action="store_true")
    parser.add_argument("--crop", dest="no_crop", action="store_false")
    parser.add_argument("--weight-decay", type=float, default=RECIPE.weight_decay)
    parser.add_argument("--learning-rate", nargs="+", type=float, default=[RECIPE.learning_rate])
    parser.add_argument("--augment", nargs="+", default=["none", "curriculum"])
    parser.add_argument("--method", nargs="+", default=["ce", "gradient-reweighting"])
    common = vars(parser.parse_args()) | {"recipe": "finetune", "validation": 1 / 3, "evaluate_every": 0}
    data, grid = common.pop("train"), {name: common.pop(name) for name in ("learning_rate", "augment", "method")}
    for values in product(*grid.values()):
        varied = dict(zip(grid, values, strict=True))
        metrics = tailwise.train(data, **common, **varied, memory=0).metrics
        scores = {name: metrics["validation"][name] for name in ("balanced_accuracy", "accuracy")}
        about = {
            name: metrics["settings"][name]
            for name in ("seed", "epochs", "image_size", "no_crop", "cutout", "weight_decay")
        }
        print(json.dumps(varied | scores | about | {"hardware": metrics["hardware"]}), flush=True)


if __name__ == "__main__":
    main()
