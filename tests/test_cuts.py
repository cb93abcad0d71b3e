import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailwise
from tailwise import TailwiseError
from tailwise.data import cuts
from tailwise.data.listing import Labelled
from tailwise.trust import holdout
from tests.helpers import QUICK, colours

ORDER_1993 = (
    "68 56 78 8 23 84 90 65 74 76 40 89 3 92 55 9 26 80 43 38 58 70 77 1 85 19 17 50 28 53 13 81 45 82 6 59 83 16 15 "
    "44 91 41 72 60 79 52 20 10 31 54 37 95 14 71 96 98 97 2 64 66 42 22 35 86 24 34 87 21 99 0 88 27 18 94 11 12 47 "
    "25 30 46 62 69 36 61 7 63 75 5 32 4 51 48 73 93 39 67 29 49 57 33"
)


def labelled(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    return Labelled(tuple(map(str, range(len(counts)))), labels, np.arange(len(labels)))


CIFAR = labelled([500] * 100)


@pytest.mark.parametrize(("ratio", "total", "rarest"), [(100, 10_847, 5), (50, 12_608, 10), (10, 19_573, 50)])
def test_long_tails_have_the_published_sizes(ratio, total, rarest):
    counts = cuts.long_tail(CIFAR, ratio).counts
    assert (counts.sum(), counts[0], counts[-1]) == (total, 500, rarest)


def test_the_long_tail_is_drawn_as_in_the_papers():
    legacy, expected = np.random.RandomState(0), []
    for label, count in enumerate(cuts.long_tail_counts(500, 100, 100)):
        rows = np.flatnonzero(CIFAR.labels == label)
        legacy.shuffle(rows)
        expected += list(rows[:count])
    assert cuts.long_tail(CIFAR, 100).rows.tolist() == sorted(expected)


@given(st.lists(st.integers(6, 30), min_size=1, max_size=6), st.integers(1, 5))
def test_a_reserve_is_balanced_and_shares_no_image_with_the_rest(counts, count):
    rest, reserved = cuts.reserve(labelled(counts), count)
    assert set(reserved.counts) == {count}
    assert sorted([*rest.rows, *reserved.rows]) == list(range(sum(counts)))


def test_a_run_with_a_reserve_cuts_its_tail_from_the_rest_and_scores_no_test_image():
    data = colours({"blue": 12, "green": 12, "red": 12})
    model = tailwise.train(data, test=data, reserve=4, imbalance=4, **QUICK)
    assert model.counts == {"blue": 8, "green": 4, "red": 2}
    assert [row["support"] for row in model.metrics["validation"]["classes"].values()] == [4, 4, 4]
    assert "test" not in model.metrics and not any("test" in record for record in model.history)
    assert model.extend(colours({"pink": 2})).counts["pink"] == 2
    with pytest.raises(TailwiseError, match="'blue' has only 12"):
        tailwise.train(data, reserve=12, **QUICK)


def test_the_shuffled_order_is_the_published_one():
    assert [name for task in cuts.split_into_tasks(CIFAR, 10, 0, "shuffled") for name in task] == ORDER_1993.split()


@pytest.mark.parametrize(
    ("order", "sizes"),
    [
        ("ordered", [4088, 2565, 1609, 1008, 631, 394, 247, 152, 95, 58]),
        ("shuffled", [655, 1203, 1208, 1325, 853, 891, 1322, 1350, 1494, 546]),
    ],
)
def test_tasks_have_the_published_sizes(order, sizes):
    data = cuts.long_tail(CIFAR, 100)
    assert [len(data.with_classes(task)) for task in cuts.split_into_tasks(data, 10, 0, order)] == sizes


def test_the_base_task_is_extra_and_leftovers_go_first():
    assert cuts.task_sizes(100, 5, 50) == [50, 10, 10, 10, 10, 10]
    assert cuts.task_sizes(101, 10) == [11] + [10] * 9
    assert cuts.task_sizes(10, 3, 2) == [2, 3, 3, 2]
    with pytest.raises(TailwiseError, match="Cannot make 6 tasks after a base of 5 from 10 classes"):
        cuts.task_sizes(10, 6, 5)


def test_the_published_hold_out_leaves_9758_images():
    assert sum(~holdout.by_image(cuts.long_tail(CIFAR, 100), 0.1, 0)) == 9758


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.floats(0.01, 0.99), st.integers(0, 99))
def test_a_hold_out_takes_its_share_and_never_empties_a_class(counts, fraction, seed):
    data = labelled(counts)
    held = data.select(holdout.by_image(data, fraction, seed)).counts
    assert (held < counts).all()
    assert (abs(held - fraction * np.array(counts)) < 1).all()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 12), st.integers(0, 99))
def test_a_hold_out_by_group_splits_no_group_and_never_empties_a_class(counts, group_count, seed):
    data = labelled(counts)
    groups = np.random.default_rng(seed).integers(group_count, size=len(data))
    held = holdout.by_group(data, groups, 0.2, seed)
    assert not set(groups[held]) & set(groups[~held])
    assert data.select(~held).counts.min() >= 1


def test_a_hold_out_by_group_is_stratified_where_the_groups_allow():
    data = labelled([200, 100, 20])
    assert data.select(holdout.by_group(data, np.arange(320) // 4, 0.2, 0)).counts.tolist() == [40, 20, 4]
