import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

from tailwise import TailwiseError
from tailwise.augment import OPERATIONS, apply_operation, operations, random_operations
from tests.pillow_oracle import PILLOW, truncating_blend

pytestmark = pytest.mark.usefixtures("papers_pillow")
BLEND = Image.blend
# Pillow rounds these two in floating point, and we in integers. All others must match exactly.
TOLERANCE = {"detail": 1, "auto-contrast": 1}
PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def as_tensor(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def assert_matches_pillow(name, images, strengths, signs):
    rows = zip(images, strengths, signs, strict=True)
    expected = as_tensor([PILLOW[name](Image.fromarray(image), s, sign) for image, s, sign in rows])
    actual = apply_operation(name, as_tensor(images), strengths, signs)
    assert actual.dtype == torch.uint8
    assert actual.shape == expected.shape
    assert (actual.int() - expected.int()).abs().max() <= TOLERANCE.get(name, 0)


def test_there_are_22_and_the_oracle_has_them_all():
    assert len(OPERATIONS) == 22
    assert set(OPERATIONS) == set(PILLOW)


@pytest.mark.parametrize("size", [(32, 32), (45, 28), (19, 60)])
@pytest.mark.parametrize("name", OPERATIONS)
def test_matches_pillow_at_every_strength(name, size, rng):
    photo = np.asarray(PHOTO.resize(size))
    kinds = [photo, photo // 4 + 90, rng.integers(256, size=photo.shape, dtype=np.uint8), np.full_like(photo, 77)]
    cases = [(image, strength, sign) for image in kinds for strength in range(31) for sign in (-1, 1)]
    assert_matches_pillow(name, *zip(*cases, strict=True))


@given(st.integers(1, 24), st.integers(1, 24), st.integers(0, 2**32))
def test_matches_pillow_at_any_shape(height, width, seed):
    rng = np.random.default_rng(seed)
    images = rng.integers(256, size=(3, height, width, 3), dtype=np.uint8)
    for name in OPERATIONS:
        assert_matches_pillow(name, images, rng.integers(11, size=3).tolist(), rng.choice([-1, 1], 3).tolist())


@pytest.fixture
def calls(monkeypatch):
    """Each operation now adds 1 to its images, and is logged with the strengths and signs it got."""
    log = []
    for name in OPERATIONS:

        def add_one(images, strengths, signs, name=name):
            log.append((name, strengths, signs))
            return images + 1

        monkeypatch.setitem(operations._TABLE, name, add_one)
    return log


def test_an_image_of_strength_s_gets_s_uniform_operations_in_few_calls(calls, rng):
    strengths = rng.integers(11, size=4000)
    result = random_operations(torch.zeros(4000, 3, 2, 2, dtype=torch.uint8), strengths, rng)
    assert result[:, 0, 0, 0].tolist() == strengths.tolist()
    assert len(calls) <= 220
    assert sum(got.sum() for _, got, _ in calls) == (strengths**2).sum()
    shares = [sum(len(got) for name, got, _ in calls if name == wanted) / strengths.sum() for wanted in OPERATIONS]
    assert shares == pytest.approx([1 / 22] * 22, rel=0.15)
    assert abs(np.concatenate([signs for *_, signs in calls]).mean()) < 0.03


def test_skipped_operations_never_run(calls, rng):
    random_operations(torch.zeros(200, 3, 2, 2, dtype=torch.uint8), 10, rng, skip=["Invert", "shear_x"])
    assert {name for name, *_ in calls} == set(OPERATIONS) - {"invert", "shear-x"}


def test_a_chain_applies_its_operations_in_turn_and_leaves_its_input_alone(rng):
    image = PHOTO.resize((32, 32))
    images = as_tensor([np.asarray(image)] * 4)
    result = random_operations(images, [0, 1, 2, 3], rng, skip=set(OPERATIONS) - {"brightness"})
    for strength in range(4):
        expected = image
        for _ in range(strength):
            expected = PILLOW["brightness"](expected, strength, 1)
        assert torch.equal(result[strength], as_tensor([expected])[0])
    assert torch.equal(images, as_tensor([image] * 4))


@pytest.mark.parametrize(
    ("dtype", "strength", "skip", "message"),
    [
        (torch.float32, 1, [], "uint8 tensor"),
        (torch.uint8, 31, [], "between 0 and 30"),
        (torch.uint8, 1, ["colour"], "Did you mean 'color'"),
        (torch.uint8, 1, OPERATIONS, "leave at least one"),
    ],
)
def test_bad_arguments_are_named(dtype, strength, skip, message, rng):
    with pytest.raises(TailwiseError, match=message):
        random_operations(torch.zeros(1, 3, 4, 4, dtype=dtype), strength, rng, skip=skip)


@pytest.mark.parametrize("share", [0.1, 0.55, 1.9])
def test_the_papers_blend_is_within_a_level_of_the_installed_pillows(share):
    old, new = (np.asarray(blend(PHOTO.rotate(180), PHOTO, share), int) for blend in (truncating_blend, BLEND))
    assert np.isin(new - old, (0, 1)).all()
