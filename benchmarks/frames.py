"""Made-up frames of a machined plate under a fixed camera: all nearly alike, and a few with a thin scratch."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_HOLES = [(0.2, 0.25, 0.04), (0.8, 0.25, 0.04), (0.2, 0.75, 0.04), (0.8, 0.75, 0.04), (0.45, 0.5, 0.09)]


def plate(size: tuple[int, int]) -> Image.Image:
    width, height = size
    grain = Image.fromarray(np.random.default_rng(0).normal(0, 9, (height, width // 16)).astype("f")).resize(size)
    metal = Image.fromarray((150 + np.asarray(grain) + np.linspace(-25, 25, width)).clip(0, 255).astype(np.uint8))
    scene = Image.new("L", size, 40)
    scene.paste(metal.crop((0, 0, int(width * 0.8), int(height * 0.76))), (int(width * 0.1), int(height * 0.12)))
    for x, y, radius in _HOLES:
        box = [(x - radius) * width, y * height - radius * width, (x + radius) * width, y * height + radius * width]
        ImageDraw.Draw(scene).ellipse(box, fill=25, outline=220, width=max(1, width // 200))
    return scene


def frame(scene: Image.Image, scratch: float, play: float, rng: np.random.Generator) -> Image.Image:
    """`scratch` is its length as a share of the width, and `play` how many pixels the plate may move."""
    (width, height), scene = scene.size, scene.copy()
    if scratch:
        x, y = rng.uniform(0.3, 0.7) * width, rng.choice([0.22, 0.74]) * height + rng.uniform(-0.03, 0.03) * height
        angle, half = rng.uniform(0, np.pi), scratch * width / 2
        across, down = half * np.cos(angle), half * np.sin(angle)
        ImageDraw.Draw(scene).line([x - across, y - down, x + across, y + down], fill=50, width=2)
    shift = (1, 0, rng.uniform(-play, play), 0, 1, rng.uniform(-play, play))
    moved = scene.transform(scene.size, Image.Transform.AFFINE, shift, Image.Resampling.BILINEAR, fillcolor=40)
    lit = np.asarray(moved, "f") * rng.uniform(0.98, 1.02) + 2.0 * rng.standard_normal((height, width), "f")
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))


def write(
    root: Path, good: int, scratched: int, seed: int, size=(448, 336), scratch: float = 0.07, play: float = 2
) -> Path:
    """Class folders "ok" and "scratch"."""
    scene, rng = plate(size), np.random.default_rng(seed)
    for label, count, length in [("ok", good, 0), ("scratch", scratched, scratch)]:
        (root / label).mkdir(parents=True)
        for number in range(count):
            frame(scene, length, play, rng).save(root / label / f"{seed}-{number}.jpg", quality=92)
    return root
