"""Compare ways of adapting, on whole groups that are held out of the training images. No test image is read.

Each seed draws its own groups and images, and all variants share that draw. One line of JSON is printed for each run.
A variant is JSON of settings, such as '{"method": "ce"}'.
"""

import argparse
import json
import time

import numpy as np

import tailwise
from tailwise.data.readers import read_whole
from tailwise.engine.samplers import by_roots
from tailwise.settings import Reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("variants", nargs="+", type=json.loads)
    parser.add_argument("--group-column", required=True)
    parser.add_argument("--common", type=json.loads, default={}, help="settings for all the variants")
    parser.add_argument("--images", type=int, default=1500, help="to train on, drawn class by class at its own share")
    parser.add_argument("--held-out", type=int, default=800)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    splits = read_whole(arguments.data, None, Reading(group_column=arguments.group_column))
    listing = splits.get("train") or splits["all"]
    groups = np.unique(listing.groups[listing.rows], return_inverse=True)[1]

    def as_pair(part):
        return [item.content for item in part.source.fetch(part.rows)], [part.classes[label] for label in part.labels]

    for seed in arguments.seeds:
        rng = np.random.default_rng(seed)
        is_held = (rng.random(groups.max() + 1) < 1 / 3)[groups]
        taught, held = listing.select(~is_held), listing.select(is_held)
        share = min(1, arguments.images / len(taught))
        rows = [rng.permutation(rows)[: max(1, round(share * len(rows)))] for rows in taught.rows_by_class()]
        data = as_pair(taught.select(np.sort(np.concatenate(rows))))
        test = as_pair(held.select(by_roots(held, arguments.held_out, rng)))
        for variant in arguments.variants:
            settings = {"recipe": "adapt", "validation": 0, "evaluate_every": 0} | arguments.common | variant
            started = time.process_time()
            model = tailwise.train(data, test=test, seed=seed, **settings)
            record = {"variant": variant, "common": arguments.common, "seed": seed, "images": len(data[1])}
            record |= {name: round(model.metrics["test"][name], 4) for name in ("balanced_accuracy", "accuracy")}
            record |= {
                "mean_level": round(np.mean([*model.levels.values()]), 1),
                "cpu": model.metrics["hardware"]["name"],
            }
            print(json.dumps(record | {"core_seconds": round(time.process_time() - started)}), flush=True)


if __name__ == "__main__":
    main()
