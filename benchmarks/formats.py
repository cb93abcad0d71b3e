"""How fast the field's formats are read: tar shards beside the same files in folders, and a COCO file of many boxes."""

import argparse
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tailwise.data.images.decode import decode_into
from tailwise.data.readers import read_splits
from tailwise.settings import Framing, Reading


def write_photos(root: Path, count: int, side: int) -> None:
    """Made-up JPEG files, in class folders and in shards of 5,000."""
    rng, contents = np.random.default_rng(0), []
    for _ in range(100):
        blur = Image.fromarray(rng.integers(0, 256, (24, 24, 3), dtype=np.uint8)).resize((side, side))
        blur.save(file := io.BytesIO(), "jpeg")
        contents.append(file.getvalue())
    for folder in ("shards", *(f"folders/{label}" for label in range(10))):
        (root / folder).mkdir(parents=True)
    for start in range(0, count, 5000):
        with tarfile.open(root / f"shards/{start:06}.tar", "w") as shard:
            for number in range(start, min(count, start + 5000)):
                (root / f"folders/{number % 10}/{number}.jpg").write_bytes(photo := contents[number % 100])
                for suffix, content in (("jpg", photo), ("cls", b"%d" % (number % 10))):
                    (entry := tarfile.TarInfo(f"{number:06}.{suffix}")).size = len(content)
                    shard.addfile(entry, io.BytesIO(content))


def write_coco(root: Path, count: int) -> None:
    """Eight boxes an image, each with an outline of 24 points, much as COCO has. The images are empty files."""
    rng, images = np.random.default_rng(0), count // 8
    (root / "images").mkdir(parents=True)
    for number in range(images):
        (root / f"images/{number:012}.jpg").touch()
    outline = rng.uniform(0, 480, 48).round(2).tolist()
    about = {
        "images": [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(images)],
        "categories": [{"id": n, "name": f"kind {n}"} for n in range(80)],
        "annotations": [
            {"id": n, "image_id": n % images, "category_id": n % 80, "bbox": box, "segmentation": [outline]}
            for n, box in enumerate(rng.uniform(5, 230, (count, 4)).round(2).tolist())
        ],
    }
    (root / "instances.json").write_text(json.dumps(about))


def measure(data: Path, decodes: bool) -> dict:
    start = time.perf_counter()
    listing = read_splits(data, Reading())["all"]
    listed = time.perf_counter() - start
    if decodes:
        decode_into(len, listing, Framing(image_size=224, no_crop=True))
    memory = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return {
        "data": data.name,
        "samples": len(listing),
        "listed": listed,
        "seconds": time.perf_counter() - start,
        "bytes": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--boxes", type=int, default=1_000_000)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, arguments.measure.is_dir())))
        return
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(root := Path(scratch), arguments.images, arguments.side)
        write_coco(root / "coco", arguments.boxes)
        for data in ("folders", "shards", "coco/instances.json"):  # each in a process of its own, for its memory
            subprocess.run([sys.executable, "-m", "benchmarks.formats", "--measure", root / data], check=True)


if __name__ == "__main__":
    main()
