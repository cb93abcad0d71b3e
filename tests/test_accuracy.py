"""A real backbone on real images, so that a change that costs accuracy is noticed. It downloads 88 MB, once."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_sample_images

import tailwise
from tailwise.data.cuts import long_tail_counts

COUNTS = long_tail_counts(60, 10, 20)  # down to 3


@pytest.fixture(scope="module")
def digits():
    """The handwritten digits that scikit-learn ships (UCI; Alpaydin and Kaynak): a long tail, and 30 more of each."""
    data, rng = load_digits(), np.random.default_rng(0)
    images = (data.images * 255 / 16).astype(np.uint8)
    rows = [rng.permutation(np.flatnonzero(data.target == digit)) for digit in range(10)]
    train = np.concatenate([part[30 : 30 + count] for part, count in zip(rows, COUNTS, strict=True)])
    return [(images[part], data.target[part]) for part in (train, np.concatenate([part[:30] for part in rows]))]


def test_the_default_head_on_a_real_backbone_keeps_its_accuracy(digits):
    train, test = digits
    model = tailwise.train(train, test=test, recipe="frozen", backbone="facebook/dinov2-small", image_size=56)
    scores = model.metrics["test"]
    assert scores["balanced_accuracy"] > 0.69 and scores["groups"]["few"] > 0.62  # they are 0.72 and 0.67
    assert scores["turned_away"] < 0.04
    assert all(answer.unknown for answer in model.predict(load_sample_images().images))
