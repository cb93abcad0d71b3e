import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import RandomResizedCrop

import tailwise
from tailwise.augment import cutout, mixing, random_crop, random_mirror, random_resized_crop
from tailwise.augment.basic import random_boxes
from tailwise.augment.pipeline import augment
from tailwise.engine.step import Step
from tailwise.settings import Settings
from tests.helpers import ON_CPU


def noise(rng, count, height, width):
    return torch.from_numpy(rng.integers(1, 256, (count, 3, height, width), dtype=np.uint8))


def pillow(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


def test_crops_are_all_the_windows_of_the_padded_image(rng):
    image = noise(rng, 1, 6, 9)
    padded = ImageOps.expand(pillow(image[0]), 2)
    windows = {padded.crop((x, y, x + 9, y + 6)).tobytes() for x in range(5) for y in range(5)}
    assert {pillow(crop).tobytes() for crop in random_crop(image.expand(400, -1, -1, -1), 2, rng)} == windows


def test_resized_crops_match_pillow(rng):
    images = noise(rng, 40, 20, 32)
    crops = random_resized_crop(images, 4, np.random.default_rng(1))
    for image, crop, y, x, tall, wide in zip(
        images, crops, *random_boxes(40, 28, 40, np.random.default_rng(1)), strict=True
    ):
        box = ImageOps.expand(pillow(image), 4).crop(tuple(map(int, (x, y, x + wide, y + tall))))
        # Pillow may take its two passes in either order, which changes the rounding. We take rows first.
        expected = box.resize((32, tall), Image.Resampling.BILINEAR).resize((32, 20), Image.Resampling.BILINEAR)
        assert pillow(crop).tobytes() == expected.tobytes()


def test_boxes_are_distributed_as_torchvisions(rng):
    torch.manual_seed(0)
    theirs = np.array(
        [RandomResizedCrop.get_params(torch.empty(3, 40, 40), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    )
    ours = np.transpose(random_boxes(3000, 40, 40, rng))
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.6)


def test_about_half_are_mirrored(rng):
    image = noise(rng, 1, 4, 5)
    results = [pillow(result).tobytes() for result in random_mirror(image.expand(400, -1, -1, -1), rng)]
    mirrored = results.count(ImageOps.mirror(pillow(image[0])).tobytes())
    assert 160 < mirrored < 240
    assert results.count(pillow(image[0]).tobytes()) == 400 - mirrored


def test_cutout_holes_are_black_squares_around_any_pixel(rng):
    image, expected = noise(rng, 1, 6, 8), set()
    for y, x in np.ndindex(6, 8):
        holed = pillow(image[0])
        holed.paste(0, (x - 2, y - 2, x + 2, y + 2))
        expected.add(holed.tobytes())
    assert {pillow(result).tobytes() for result in cutout(image.expand(800, -1, -1, -1), 4, rng)} == expected


def test_switching_mirror_off_keeps_every_image_the_right_way_round(rng):
    images = noise(rng, 50, 8, 8)
    assert torch.equal(augment(images, 0, Settings(crop="none", skip_operations="Mirror"), rng), images)
    assert not torch.equal(augment(images, 0, Settings(crop="none"), rng), images)


def test_cmo_shares_the_target_by_area(rng):
    def foregrounds(count):
        return torch.ones(count, 3, 8, 8, dtype=torch.uint8), np.ones(count, dtype=np.int64)

    mixed = mixing.cmo(torch.zeros(402, 3, 8, 8, dtype=torch.uint8), np.zeros(402, dtype=np.int64), 4, foregrounds, rng)
    np.testing.assert_allclose(1 - mixed.share, mixed.images.double().mean((1, 2, 3)))
    assert 0.35 < mixed.partners.mean() < 0.65
    assert (mixed.share[mixed.partners == 0] == 1).all()
    assert [epoch for epoch in range(200) if mixing.cmo_is_active(epoch, 200)] == list(range(4, 197))


def test_remix_gives_the_target_to_a_much_rarer_class(rng):
    labels, counts = rng.integers(3, size=600), np.array([90, 60, 10])
    images = torch.from_numpy(100 * labels).byte().view(-1, 1, 1, 1).expand(-1, 3, 2, 2)
    mixed = mixing.remix(images, labels, 6, counts, rng)
    for own, other, share, pixel in zip(
        labels, mixed.partners, mixed.share, mixed.images[:, 0, 0, 0].tolist(), strict=True
    ):
        blend = (pixel / 100 - other) / (own - other) if own != other else 0.5
        if abs(blend - 0.5) > 0.01:
            expected = 0 if other == 2 and blend < 0.5 else 1 if own == 2 and blend > 0.5 else blend
            assert share == pytest.approx(expected, abs=0.006)


def test_the_imagenet_recipes_crop_from_the_whole_original(shallow, monkeypatch):
    """Only the ends of these wide images are bright, and the central square has none of that."""
    images, seen, step = np.zeros((12, 24, 72, 3), np.uint8), [], Step.forward
    images[:, :, :18] = images[:, :, -18:] = np.repeat([150, 230], 6)[:, None, None, None]
    monkeypatch.setattr(Step, "forward", lambda self, batch: seen.append(batch) or step(self, batch))
    settings = ON_CPU | {
        "recipe": "imagenet-lt",
        "backbone": "resnet32",
        "image_size": 8,
        "epochs": 4,
        "colour_jitter": 0,
    }
    model = tailwise.train((images, ["a"] * 6 + ["b"] * 6), keep_copies=True, **settings)
    brightest, labels = torch.cat([b.images.flatten(1).amax(1) for b in seen]), torch.cat([b.labels for b in seen])
    assert not model._trained.catalogue.samples.memory.values().any() and (brightest > 100).sum() > 10
    assert brightest[labels == 0].max() < 190 < brightest[labels == 1].max()
    model.extend((images[:3] // 2, ["c"] * 3), keep_copies=True, **ON_CPU)  # the exemplars' originals are gone
    assert seen[-1].images[seen[-1].labels < 2].max() == 0
