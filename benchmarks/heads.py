"""Choose the frozen recipe's head by cross-validation on a training table. No test image is read.

The folds keep each group whole. Recall is pooled over the folds, and then averaged over classes.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.csv
from sklearn.model_selection import StratifiedGroupKFold

import tailwise
from tailwise.settings import recipes

HEADS = [
    *({"method": method, "weight_decay": 0.002} for method in ("ce", "ce-drw")),
    {"method": "ncm"},
    *({"method": "ridge", "ridge_penalty": penalty} for penalty in (0.01, 0.1)),
    *({"method": "gradient-reweighting", "weight_decay": decay} for decay in (0.001, 0.002, 0.005)),
    *({"method": "balanced-softmax", "weight_decay": decay} for decay in (0.002, 0.005, 0.02)),
]
EXTENDING = {"extended": {}, "extended by distilling": {"relearn_frozen_head": False}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CSV file with a column 'label'")
    parser.add_argument("--group-column", required=True)
    parser.add_argument("--backbone", default=recipes.read("frozen")["backbone"])
    parser.add_argument("--late", type=int, default=6, help="how many of the rarest classes are added by extending")
    arguments = parser.parse_args()
    table = pyarrow.csv.read_csv(arguments.train)
    labels, groups = table["label"].to_pylist(), table[arguments.group_column].to_pylist()
    sizes = Counter(labels)
    late = [name for name, _ in sizes.most_common()[-arguments.late :]]
    correct: dict[str, Counter] = {}

    def tally(name: str, model: tailwise.Model) -> None:
        rows = model.metrics["test"]["classes"].items()
        correct.setdefault(name, Counter()).update({key: (row["recall"] or 0) * row["support"] for key, row in rows})

    with tempfile.TemporaryDirectory() as scratch:
        path = {name: Path(scratch) / f"{name}.csv" for name in ("all", "early", "late", "held")}
        common = {
            "test": path["held"],
            "images": arguments.train.parent,
            "recipe": "frozen",
            "validation": 0,
            "evaluate_every": 0,
        }
        common["backbone"] = arguments.backbone
        for kept, held in StratifiedGroupKFold(5, shuffle=True, random_state=0).split(labels, labels, groups):
            part, is_late = table.take(kept), pc.field("label").isin(late)
            parts = part, part.filter(~is_late), part.filter(is_late), table.take(held)
            for file, rows in zip(path.values(), parts, strict=True):
                pyarrow.csv.write_csv(rows, file)
            for head in HEADS:
                tally(" ".join(map(str, head.values())), tailwise.train(path["all"], **common, **head))
            early = tailwise.train(path["early"], **common, weight_decay=0.002)
            for name, settings in EXTENDING.items():
                tally(name, early.extend(path["late"], **common, **settings))

    def scores(hits: Counter) -> dict[str, float]:
        recall = {name: hits[name] / size for name, size in sizes.items()}
        return {
            "balanced_accuracy": round(sum(recall.values()) / len(recall), 4),
            "rarest": round(sum(recall[name] for name in late) / len(late), 4),
            "accuracy": round(hits.total() / len(labels), 4),
        }

    print(json.dumps({"hardware": early.metrics["hardware"]} | {k: scores(v) for k, v in correct.items()}, indent=2))


if __name__ == "__main__":
    main()
