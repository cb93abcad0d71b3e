"""How the time and memory of `edit` and `review` grow, on made-up embeddings of DINOv2-base's width.

Heads get few epochs, so that whatever grows faster than their training would show.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import tailwise
from benchmarks.photos import peak_gb, timed
from tailwise.data.catalogue import Catalogue
from tailwise.data.fingerprints import FINGERPRINT
from tailwise.store import folder


def with_embeddings(model: Path, count: int, epochs: int, out: Path) -> None:
    """A copy of the model whose catalogue has `count` rows, scattered around its own."""
    trained, rng = folder.read(model), np.random.default_rng(0)
    memory = trained.catalogue.memory
    rows = rng.integers(len(memory), size=count)
    vectors = memory.values(rows) + 0.5 * memory.values().std() * rng.standard_normal(
        (count, *memory.shape), np.float32
    )
    marks = np.frombuffer(rng.bytes(count * FINGERPRINT.itemsize), FINGERPRINT)
    examples = replace(memory, labels=memory.labels[rows], rows=np.arange(count), stores=(vectors,))
    catalogue = Catalogue.of(examples, marks, [f"{row}.jpg" for row in range(count)], [""] * count)
    run = trained.run | {"settings": trained.run["settings"] | {"epochs": epochs, "memory": count}}
    folder.write(replace(trained, catalogue=catalogue, run=run), out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="of the recipe frozen")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    model = tailwise.load(arguments.model)
    report = {"hardware": model.metrics["hardware"], "epochs": arguments.epochs}
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            large, cache = Path(scratch) / "model", Path(scratch) / "cache"
            with_embeddings(arguments.model, count, arguments.epochs, large)
            report[count] = {
                "edit_seconds": timed(
                    "edit", large, "--out", large.with_name("edited"), "--drop", model.classes[0], cache=cache
                ),
                "review_seconds": timed("review", large, cache=cache),
                "peak_gb": peak_gb(),
            }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
