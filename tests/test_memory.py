import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tailwise
from tailwise.memory import herd
from tests.helpers import ON_CPU, QUICK, colours

FIRST = colours({"red": 12, "green": 7, "blue": 2})


@given(st.integers(0, 999), st.integers(3, 12), st.integers(0, 15))
def test_herding_agrees_with_trying_every_candidate(seed, rows, count):
    features = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    unit, picks = features / features.norm(dim=1, keepdim=True), []
    while len(picks) < min(count, rows):
        left = [row for row in range(rows) if row not in picks]
        picks.append(min(left, key=lambda row: (unit.mean(0) - unit[[*picks, row]].mean(0)).norm()))
    assert herd(features, count) == picks


def test_ties_go_to_the_first_row():
    assert herd(torch.ones(5, 3), 3) == [0, 1, 2]


def kept(model):
    return dict(zip(model.classes, model._trained.catalogue.samples.memory.counts.tolist(), strict=True))


@pytest.mark.parametrize("exemplars", ["herding", "random"])
def test_each_class_keeps_its_quota_of_its_own_images(exemplars):
    model = tailwise.train(FIRST, memory=5, exemplars=exemplars, **QUICK)
    assert kept(model) == {"blue": 2, "green": 5, "red": 5}
    memory = model._trained.catalogue.samples.memory
    stored = {
        (image.tobytes(), memory.classes[label]) for image, label in zip(memory.values(), memory.labels, strict=True)
    }
    assert len(stored) == 12
    assert stored <= {(image.tobytes(), label) for image, label in zip(*FIRST, strict=True)}


def test_a_budget_is_divided_anew_and_unused_slots_are_not_handed_on():
    model = tailwise.train(FIRST, memory_budget=14, **QUICK)
    assert kept(model) == {"blue": 2, "green": 4, "red": 4}
    assert kept(model.extend(colours({"pink": 9}), **ON_CPU)) == {"blue": 2, "green": 3, "red": 3, "pink": 3}


def test_a_budget_below_the_number_of_classes_is_refused():
    model = tailwise.train(FIRST, memory_budget=3, **QUICK)
    with pytest.raises(tailwise.TailwiseError, match="budget of 3 cannot hold one image of each of 4 classes"):
        model.extend(colours({"pink": 9}))
