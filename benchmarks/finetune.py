"""What the curriculum and Gradient Reweighting each add to plain fine-tuning. No test image is read.

Prints one line of JSON for each run. The seed also decides which third of the groups is held out.
"""

import argparse
import json
from itertools import product

import tailwise

METHODS, AUGMENTATIONS = ("ce", "gradient-reweighting"), ("none", "curriculum")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--group-column", required=True)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    common = vars(parser.parse_args()) | {"recipe": "finetune", "validation": 1 / 3, "evaluate_every": 0}
    data = common.pop("train")
    for augment, method in product(AUGMENTATIONS, METHODS):
        varied = {"method": method, "augment": augment}
        metrics = tailwise.train(data, **common, **varied, memory=0).metrics
        scores = {name: metrics["validation"][name] for name in ("balanced_accuracy", "accuracy")}
        about = {name: metrics["settings"][name] for name in ("seed", "epochs", "image_size")} | {
            "hardware": metrics["hardware"]
        }
        print(json.dumps(varied | scores | about), flush=True)


if __name__ == "__main__":
    main()
