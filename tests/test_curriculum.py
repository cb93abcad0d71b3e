import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailwise
from tailwise.augment import Curriculum
from tests.helpers import ON_CPU, QUICK, colours

LABELS = np.repeat([0, 1, 2], [90, 9, 1])


def curriculum_at(levels, **settings):
    curriculum = Curriculum(len(levels), **settings)
    curriculum.levels[:] = levels
    return curriculum


@pytest.mark.parametrize(("correct", "level"), [(6, 0), (7, 1)])
def test_six_of_ten_fails_and_seven_passes(correct, level, rng):
    curriculum = Curriculum(1)
    curriculum.update([0], lambda rows, strength: np.arange(10) >= correct, rng)
    assert curriculum.levels == [level]


@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 12)), min_size=3, max_size=3))
def test_a_class_rises_only_if_it_passes_every_level_and_is_not_probed_past_a_failure(classes):
    levels, fails_at = np.transpose(classes)
    probed = np.zeros((3, 11), dtype=int)

    def predict(rows, strength):
        probed[:, strength] += np.bincount(LABELS[rows], minlength=3)
        return np.where(fails_at[LABELS[rows]] == strength, -1, LABELS[rows])

    curriculum = curriculum_at(levels)
    curriculum.update(LABELS, predict, np.random.default_rng(0))
    for label, (level, failure) in enumerate(classes):
        assert curriculum.levels[label] == (max(0, level - 1) if failure <= level else min(10, level + 1))
        assert probed[label].tolist() == [10 * (s + 1) * (s <= min(level, failure)) for s in range(11)]


def test_a_shared_level_follows_the_large_classes(rng):
    curriculum = curriculum_at([3, 3, 3], shared=True)
    curriculum.update(LABELS, lambda rows, strength: np.zeros(len(rows)), rng)
    assert curriculum.levels.tolist() == [4, 4, 4]


def test_a_class_without_images_keeps_its_level(rng):
    curriculum = curriculum_at([2, 2, 2, 2])
    curriculum.update(LABELS, lambda rows, strength: LABELS[rows], rng)
    assert curriculum.levels.tolist() == [3, 3, 3, 2]


def test_an_image_gets_its_class_level_or_nothing(rng):
    strengths = curriculum_at([7, 2], probability=0.3).strengths(np.resize([0, 1], 4000), rng)
    assert (set(strengths[::2]), set(strengths[1::2])) == ({0, 7}, {0, 2})
    assert (strengths > 0).mean() == pytest.approx(0.3, abs=0.03)


def test_levels_are_recorded_every_epoch_and_kept_by_name():
    settings = QUICK | {"augment": "curriculum", "curriculum": "fixed", "levels": {"red": 5}}
    model = tailwise.train(colours({"red": 6, "green": 6}), **settings)
    assert [record["levels"] for record in model.history] == [[0, 5], [0, 5]]
    extended = model.extend(colours({"blue": 6}), curriculum="per-class", epochs=1, **ON_CPU)
    assert extended.levels["red"] in (4, 6)
    assert extended.levels["blue"] in (0, 1)
