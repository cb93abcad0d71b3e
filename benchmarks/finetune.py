"""What the curriculum and Gradient Reweighting each add to plain fine-tuning. No test image is read.

Prints one line of JSON for each run. The seed also decides which third of the groups is held out.
"""

import argparse
import json
from itertools import product

import tailwise

METHODS, AUGMENTATIONS, RATES = ("ce", "gradient-reweighting"), ("none", "curriculum"), (0.02, 0.06)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--group-column", required=True)
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--seed", type=int, default=0)
    common = vars(parser.parse_args()) | {"recipe": "finetune", "validation": 1 / 3, "evaluate_every": 0}
    data = common.pop("train")
    for rate, augment, method in product(RATES, AUGMENTATIONS, METHODS):
        varied = {"method": method, "augment": augment, "learning_rate": rate}
        metrics = tailwise.train(data, **common, **varied, memory=0, cuda_graphs=True).metrics
        scores = {name: metrics["validation"][name] for name in ("balanced_accuracy", "accuracy")}
        about = {name: metrics["settings"][name] for name in ("seed", "epochs")} | {"hardware": metrics["hardware"]}
        print(json.dumps(varied | scores | about), flush=True)


if __name__ == "__main__":
    main()
