"""Time and peak memory of `tailwise train` on a table of photos, and on ten times as many.

Each copy of a photo is turned by another small angle, so that the feature cache cannot reuse it.
"""

import argparse
import csv
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.photos import peak_gb, timed
from tailwise.engine.hardware import Hardware
from tailwise.settings import Runtime


def multiply(table: Path, copies: int, folder: Path) -> int:
    def write(row: dict[str, str]) -> None:
        (folder / row["label"]).mkdir(parents=True, exist_ok=True)
        with Image.open(table.parent / row["path"]) as image:
            photo = image.convert("RGB")
        for angle in range(copies):
            photo.rotate(angle).save(folder / row["label"] / f"{Path(row['path']).stem}-{angle}.jpg")

    with table.open(encoding="utf-8") as file, ThreadPoolExecutor() as pool:
        return copies * len(list(pool.map(write, csv.DictReader(file))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CSV file with the columns 'path' and 'label'")
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    arguments = parser.parse_args()
    runs = []
    for copies in (1, 10):  # in this order, because the peak is that of all runs so far
        with tempfile.TemporaryDirectory() as scratch:
            photos, out, cache = (Path(scratch) / name for name in ("photos", "model", "cache"))
            images = multiply(arguments.train, copies, photos)
            seconds = timed(
                "train", photos, "--recipe", "frozen", "--backbone", arguments.backbone, "--out", out, cache=cache
            )
        runs.append({"images": images, "seconds": seconds, "peak_gb": peak_gb()})
    hardware = Hardware.choose(Runtime()).describe()
    print(json.dumps({"hardware": hardware, "backbone": arguments.backbone, "runs": runs}, indent=2))


if __name__ == "__main__":
    main()
