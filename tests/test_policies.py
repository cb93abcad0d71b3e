"""The comparison augmentations and colour jitter, against Pillow and torchvision."""

import colorsys

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms import AutoAugment

from tailwise.augment import colour, policies
from tailwise.augment.jitter import colour_jitter
from tailwise.augment.pipeline import augment
from tailwise.augment.policies import Entry, apply_policy, binned, searched, sub_policies
from tailwise.settings import Settings

SIZES = {"randaugment": 256, "randaugment-torchvision": 196, "autoaugment": 25, "dada": 25}
SIZES |= {"fast-autoaugment-cifar10": 493, "fast-autoaugment-imagenet": 498, "fast-autoaugment-svhn": 497}


@pytest.fixture
def images(rng):
    return torch.from_numpy(rng.integers(0, 256, (1, 3, 20, 24), dtype=np.uint8)).repeat(400, 1, 1, 1)


@pytest.mark.parametrize("policy", Settings.choices("augment")[2:])
def test_every_policy_has_its_table_and_reaches_training(policy, images, rng):
    assert len(sub_policies(policy, 32)) == SIZES.get(policy, SIZES.get(policy.partition("-")[0]))
    augmented = augment(images, 0, Settings(augment=policy, crop="none", skip_operations=["mirror"]), rng)
    assert len(augmented.flatten(1).unique(dim=0)) > 20


def moved(fill, *matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, fillcolor=(fill,) * 3)


@pytest.mark.parametrize(
    ("policy", "entries", "outcomes"),
    [
        ("dada", [searched("translatex", 1, 1)], [moved(0, 1, 0, x, 0, 1, 0) for x in (10.8, -10.8)]),
        ("dada", [searched("shearx", 1, 0.5), searched("color", 1, 0.5)], [lambda image: image]),
        ("dada", [searched("brightness", 1, 0.25)], [lambda image: ImageEnhance.Brightness(image).enhance(0.55)]),
        ("dada", [searched("posterize", 1, 0.3)], [lambda image: ImageOps.posterize(image, 5)]),
        ("dada", [searched("invert", 0.5, 0)], [lambda image: image, ImageOps.invert]),
        ("autoaugment", [binned("sheary", 1, 1)], [moved(128, 1, 0, 0, k, 1, 0) for k in (0.3, -0.3)]),
    ],
)
@pytest.mark.usefixtures("papers_pillow")
def test_a_sub_policy_has_pillows_outcomes_equally_often(policy, entries, outcomes, images, rng, monkeypatch):
    monkeypatch.setattr(policies, "sub_policies", lambda *_: [entries])
    monkeypatch.setattr(policies, "_table", policies._table.__wrapped__)
    results, picture = apply_policy(images, policy, rng).permute(0, 2, 3, 1).numpy(), images[0].permute(1, 2, 0)
    shares = [(results == outcome(Image.fromarray(picture.numpy()))).all((1, 2, 3)).mean() for outcome in outcomes]
    assert sum(shares) == 1
    assert shares == pytest.approx([1 / len(outcomes)] * len(outcomes), abs=0.08)


def test_autoaugments_magnitudes_are_torchvisions():
    for name, (values, signed) in AutoAugment()._augmentation_space(10, (1, 1)).items():
        for step, value in enumerate(values.tolist() if values.ndim else []):
            entry = binned(name.lower(), 1, step / 9)
            assert (entry.spread if signed else entry.centre) == pytest.approx(value, abs=1e-4)


def test_the_studys_randaugment_is_harsh_at_magnitude_one():
    entries = {entry.name: entry for entry, _ in sub_policies("randaugment", 32)}
    assert entries["brightness"] == Entry("brightness", 1, pytest.approx(0.16))
    assert 32 * entries["translatey"].spread == pytest.approx(10 / 3)
    assert 32 * entries["cutout"].centre == pytest.approx(4 / 3)


def test_skipped_operations_do_nothing(images, rng, monkeypatch):
    monkeypatch.setattr(policies, "_table", lambda *_: np.array([[[policies.NAMES.index("shearx"), 1, 0.3, 0]]]))
    assert torch.equal(apply_policy(images, "dada", rng, skip=["shear-x"]), images)


def test_the_grey_square_includes_both_ends(rng):
    covered = policies.grey_square(torch.zeros(300, 3, 32, 32, dtype=torch.uint8), np.full(300, 0.2), rng)[:, 0] == 125
    assert covered.sum((1, 2)).mode().values == covered.sum((1, 2)).max() == 7 * 7


def test_hue_is_colorsyss(images):
    def turned(pixel):
        hue, *rest = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue - 0.1) % 1, *rest)

    expected = [turned(pixel) for pixel in images[0].flatten(1).T.tolist()]
    np.testing.assert_allclose(colour.hue(images[:1], np.array([-0.1]))[0].flatten(1).T, expected, atol=0.51)


def test_jitter_spans_its_range_and_spares_some_images(rng):
    values = colour_jitter(torch.full((2000, 3, 2, 2), 100, dtype=torch.uint8), 0.4, rng, probability=0.8)[:, 0, 0, 0]
    assert (values.min().item(), values.max().item()) == pytest.approx((60, 140), abs=1)
    assert (values == 100).float().mean().item() == pytest.approx(0.21, abs=0.03)
