import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.metrics.pairwise import cosine_similarity

from tailwise.metrics.analyses import alignment, weight_norms
from tailwise.metrics.scores import score
from tailwise.metrics.streams import summarise


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_scores_agree_with_scikit_learn(pairs):
    labels, predicted = np.transpose(pairs)
    scores = score(labels, predicted, "abcd", [1] * 4)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    present = np.unique(labels)
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(labels, predicted, labels=present, average="macro"))


def test_twenty_and_a_hundred_images_are_medium_and_an_empty_group_has_no_score():
    labels, predicted = np.arange(4), np.array([0, 1, 0, 0])
    assert score(labels, predicted, "abcd", [101, 100, 20, 19])["groups"] == {"many": 1, "medium": 0.5, "few": 0}
    assert score(labels, predicted, "abcd", [50] * 4)["groups"] == {"many": None, "medium": 0.5, "few": None}


def test_a_stream_worked_by_hand():
    def after(*correct):  # of ten test images per class
        labels = np.repeat(np.arange(len(correct)), 10)
        predicted = np.where(np.arange(len(labels)) % 10 < np.repeat(correct, 10), labels, (labels + 1) % len(correct))
        return score(labels, predicted, "abcd"[: len(correct)], [500, 50, 5, 5][: len(correct)])

    result = summarise(["ab", "c", "d"], [after(8, 6), after(9, 7, 5), after(4, 6, 3, 7)])
    assert [phase["task_accuracy"] for phase in result["phases"]] == [[0.7], [0.8, 0.5], [0.5, 0.3, 0.7]]
    assert result["average_accuracy"] == pytest.approx((0.7 + 0.7 + 0.5) / 3)
    assert result["final_accuracy"] == 0.5
    assert result["forgetting"] == pytest.approx(0.2)
    assert result["class_forgetting"] == pytest.approx({"a": 0.4, "b": 0, "c": 0.2})
    assert result["group_forgetting"] == pytest.approx({"many": 0.4, "medium": 0, "few": 0.2})
    assert summarise(["ab"], [after(8, 6)])["forgetting"] is None


@pytest.mark.parametrize("batch", [1, 4, 50])
def test_alignment_is_the_mean_cosine_over_pairs_of_different_images(batch, rng):
    features, labels = rng.normal(0.5, 1, (15, 6)), rng.permutation([0] * 9 + [1] * 5 + [3])
    pairs = [cosine_similarity(features[labels == c])[np.triu_indices((labels == c).sum(), 1)].mean() for c in (0, 1)]
    found = alignment(torch.tensor(features).split(batch), labels, 4)
    assert found[:2] == pytest.approx(pairs) and found[2:] == [None, None]


def test_weight_norms_are_l1_and_averaged_over_experts():
    assert weight_norms(torch.tensor([[3.0, -4], [0, -1]])) == [7, 1]
    assert weight_norms(torch.tensor([[[3.0, -4], [0, -1]], [[1, 1], [2, -2]]])) == [4, 3]
