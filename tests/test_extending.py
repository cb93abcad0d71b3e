import os
import shutil
import subprocess
import sys

import pytest

import tailwise
from tailwise import TailwiseError
from tests.helpers import ON_CPU, QUICK, assert_same_model, colours, contents, interrupted, weights, write_folders

NEW = colours({"yellow": 24, "cyan": 10})
ALL = colours(dict.fromkeys(["red", "green", "blue", "yellow", "cyan"], 5), seed=2)


@pytest.fixture
def model(saved):
    return tailwise.load(saved, **ON_CPU)


def test_gradient_reweighting_keeps_the_old_classes_and_naive_does_not(model):
    ours, naive = (model.extend(NEW, test=ALL, **ON_CPU | change) for change in ({}, {"method": "naive"}))
    assert ours.settings["method"] == "gradient-reweighting"
    assert ours.classes == [*model.classes, "cyan", "yellow"]
    change = ours.metrics["extension"]
    assert change["before"] == {"old": 1, "new": 0}
    assert change["after"]["new"] >= 0.5
    assert change["after"]["old"] > naive.metrics["extension"]["after"]["old"] + 0.3


def test_extend_in_a_new_process_without_the_old_images_equals_the_stream(tmp_path):
    old, new = {"red": 20, "green": 12}, {"blue": 9, "cyan": 4}
    for name, counts in {"all": old | new, "old": old, "new": new}.items():
        write_folders(tmp_path / name, *colours(counts))
    settings = QUICK | {"recipe": "cifar-incremental", "memory": 4, "augment": "curriculum", "mix": "remix"}
    tailwise.stream(tmp_path / "all", tmp_path / "stream", tasks=2, order="ordered", **settings)
    tailwise.train(tmp_path / "old", tmp_path / "first", **settings)
    shutil.rmtree(tmp_path / "old")
    command = ["extend", "first", "new", "--out=second", "--device=cpu", "--precision=float32"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "tailwise", *command], cwd=tmp_path, env=environment, check=True)
    assert_same_model(tailwise.load(tmp_path / "second"), tailwise.load(tmp_path / "stream" / "phase-02"))


def test_the_source_model_never_changes(model, saved, tmp_path):
    files, values = contents(saved), weights(model)
    with interrupted(after=1):
        model.extend(NEW, tmp_path / "new", epochs=2)
    with pytest.raises(TailwiseError, match="never changes the source"):
        model.extend(NEW, saved, overwrite=True)
    assert contents(saved) == files
    assert weights(model).equal(values)


@pytest.mark.parametrize("counts", [{"pink": 6}, {"pink": 1}, {"blue": 7}, {"blue": 1, "pink": 3}])
def test_counts_add_up_for_new_and_known_classes(counts, model):
    extended = model.extend(colours(counts, seed=3), epochs=1)
    expected = {name: model.counts.get(name, 0) + counts.get(name, 0) for name in model.counts | counts}
    assert extended.counts == expected
    assert extended._trained.catalogue.samples.memory.counts.tolist() == [min(6, count) for count in expected.values()]


@pytest.mark.parametrize("name", ["Blue", "BLUE ", " blue"])
def test_a_name_that_differs_in_case_or_spacing_is_the_known_class(name, model, caplog):
    extended = model.extend(colours({name: 3}, seed=3), epochs=1)
    assert extended.counts == model.counts | {"blue": 7}
    assert f"Taking {name!r} to be the class 'blue'" in caplog.text


def test_a_model_without_a_memory_extends_with_a_warning(caplog):
    extended = tailwise.train(colours({"red": 5, "green": 4}), memory=0, **QUICK).extend(NEW)
    assert weights(extended).isfinite().all()
    assert "kept no exemplars" in caplog.text


def test_a_cosine_head_is_extended_by_a_method_that_suits_it():
    model = tailwise.train(colours({"red": 5, "green": 4}), method="ldam-drw", **QUICK)
    assert model.extend(NEW).settings["method"] == "balanced-softmax"
    with pytest.raises(TailwiseError, match="needs the head 'linear'"):
        model.extend(NEW, method="gradient-reweighting")


@pytest.mark.parametrize(
    ("change", "message"), [({"image_size": 16}, "cannot change"), ({"method": "joint"}, "needs all earlier images")]
)
def test_what_cannot_work_is_refused(change, message, model):
    with pytest.raises(TailwiseError, match=message):
        model.extend(NEW, **change)


def test_a_stream_from_half_scores_every_task_after_every_phase():
    result = tailwise.stream(ALL, test=ALL, keep_copies=True, tasks=2, base=2, method="joint", **QUICK)
    assert [len(phase["classes"]) for phase in result["phases"]] == [2, 2, 1]
    assert [len(phase["task_accuracy"]) for phase in result["phases"]] == [1, 2, 3]
    assert len(result["class_forgetting"]) == 4
