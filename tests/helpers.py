"""Tiny data that a network learns in a few steps, and ways to stop and compare runs."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from tailwise import TailwiseError
from tailwise.data.examples import ImageSet
from tailwise.data.readers import read_splits
from tailwise.encoders.fixed import Fixed
from tailwise.engine.checkpoint import Checkpoint
from tailwise.methods import METHODS
from tailwise.methods.base import Phase
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Reading
from tailwise.workflows.steps import resolving

CLOSED_FORM = ["ncm", "ridge"]
LEARNERS = [name for name in METHODS if name not in CLOSED_FORM]
ON_CPU = {"device": "cpu", "precision": "float32"}
QUICK = ON_CPU | {"recipe": "cifar-lt", "image_size": 8, "epochs": 2, "batch_size": 16, "learning_rate": 0.01}
QUICK_FLAGS = [
    f"--set={name}={value}" if name == "learning_rate" else f"--{name.replace('_', '-')}={value}"
    for name, value in QUICK.items()
]
COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "yellow": (200, 200, 40),
    "cyan": (40, 200, 200),
    "pink": (200, 40, 200),
}


def colours(counts, seed=0, size=8):
    """Noisy squares of colour, as (images, labels). A class's images do not depend on the other classes."""
    images, labels = [], []
    for name, count in counts.items():
        colour = COLOURS[name.strip().lower()]
        noise = np.random.default_rng([seed, *colour]).integers(-40, 41, (count, size, size, 3))
        images.append((noise + colour).astype(np.uint8))
        labels += [name] * count
    return np.concatenate(images), labels


def shades(count, seed):
    """Two classes that overlap."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    images = rng.normal(110 + 25 * labels[:, None], 20, (count, 1))[..., None, None] * [1, 0, 0] + rng.integers(
        40, 60, (count, 8, 8, 3)
    )
    return images.clip(0, 255).astype(np.uint8), np.array(["sound", "crack"])[labels].tolist()


def later_phase(method, **settings):
    """A method and a third phase for it: the classes 0, 1 | 2, 3 are remembered, and 4, 5, 6 are new."""
    resolved = resolving.for_training(
        "cifar-lt", ON_CPU | {"method": method, "image_size": 8, "batch_size": 16} | settings
    )
    rng = np.random.default_rng(0)
    new, memory = (
        ImageSet.of(
            rng.integers(0, 256, (sum(counts), 8, 8, 3), dtype=np.uint8), np.arange(7).repeat(counts), "abcdefg"
        )
        for counts in ([0, 0, 0, 0, 24, 6, 1], [4, 4, 3, 2, 0, 0, 0])
    )
    torch.manual_seed(0)
    previous = Classifier(resolved.settings.part(Architecture), 4).eval()
    old_counts, arrivals = np.array([50, 9, 3, 2]), np.array([1, 1, 2, 2])
    return resolved.learner.method, Phase(resolved.settings, new, memory, old_counts, arrivals, previous, method)


def write_folders(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / label / f"{number:03}.png")
    return root


def write_backbones(root):
    """Folders of two tiny backbones with random weights, as each library publishes them."""
    import timm
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(root / "transformers")
    transformers.BitImageProcessor(size={"shortest_edge": 20}, crop_size=16).save_pretrained(root / "transformers")
    about = {"input_size": (3, 32, 32), "crop_pct": 0.8}
    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet", pretrained_cfg_overlay=about), root / "timm", safe_serialization=True
    )
    return {name: root / name for name in ("transformers", "timm")}


def examples(page, language="python"):
    """The blocks of code on a page of the docs."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights(model):
    return torch.cat([value.flatten().double().cpu() for value in model._trained.network.state_dict().values()])


def assert_same_model(first, second):
    assert (first.classes, first.counts, first.levels) == (second.classes, second.counts, second.levels)
    assert torch.equal(weights(first), weights(second))
    assert np.array_equal(
        first._trained.catalogue.samples.memory.values(), second._trained.catalogue.samples.memory.values()
    )


@contextlib.contextmanager
def interrupted(after):
    """Expect the block to be stopped by Ctrl-C, once `after` epochs have been checkpointed."""
    save, left = Checkpoint.save, [after]

    def save_or_stop(*arguments):
        if not left[0]:
            raise KeyboardInterrupt
        left[0] -= 1
        save(*arguments)

    with mock.patch.object(Checkpoint, "save", save_or_stop), pytest.raises(KeyboardInterrupt):
        yield


@contextlib.contextmanager
def killed_while_encoding(kind):
    """Expect the block to be stopped as an encoder that is "adapted", or "frozen", meets its first images."""
    embedder = Fixed.embedder

    def stopping(encoder, hardware):
        if bool(encoder.adapters) == (kind == "adapted"):
            return mock.Mock(side_effect=KeyboardInterrupt)
        return embedder(encoder, hardware)

    with mock.patch.object(Fixed, "embedder", stopping), pytest.raises(KeyboardInterrupt):
        yield


def torchrun(module, *arguments):
    """Run `module` as two ranks on this machine's loopback interface."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", module, *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, env=os.environ | loopback, capture_output=True, text=True, timeout=280)


def touch(root, *names):
    """Empty files, which are enough for a reader."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def pairs(data, root, **reading):
    """What is read: for each split, the label of each file that exists, by its path below `root`."""
    result = {}
    for split, listing in read_splits(data, Reading.parse(reading)).items():
        rows = zip(listing.source.fetch(listing.rows), listing.labels, strict=True)
        result[split] = {
            item.content.resolve().relative_to(root.resolve()).as_posix(): listing.classes[label]
            for item, label in rows
            if item.content.is_file()
        }
    return result


def advice(data, root, **reading):
    """Expect a refusal, and return each flag that it offers as the settings that it stands for."""
    with pytest.raises(TailwiseError) as refusal:
        pairs(data, root, **reading)
    offered = re.findall(
        r"--(label-column|path-column|split-column|label-depth|ignore-label) (\w+(?:,\w+)*)", str(refusal.value)
    )
    return [{flag.replace("ignore-label", "ignore-labels").replace("-", "_"): value} for flag, value in offered]


@contextlib.contextmanager
def apart(root):
    """For a fixture that outlives a test: a cache under `root`, and no reports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAILWISE_CACHE", str(root / "cache"))
        patch.setattr("tailwise.report.write", lambda folder: None)
        yield
