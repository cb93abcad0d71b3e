"""Stopping a run in any way loses at most an epoch, and changes nothing about where it ends."""

import errno
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count
from unittest import mock

import pytest
import torch

import tailwise
from tailwise import TailwiseError
from tailwise.engine.checkpoint import Checkpoint
from tailwise.methods import METHODS
from tailwise.methods.ce import CrossEntropy
from tailwise.methods.objectives import Supervised
from tests.helpers import (
    QUICK,
    QUICK_FLAGS,
    assert_same_model,
    colours,
    contents,
    interrupted,
    weights,
)

DATA = colours({"red": 14, "green": 6, "blue": 2})
RICH = QUICK | {"epochs": 3, "augment": "curriculum", "levels": 1, "cutout": True, "mix": "cmo", "memory": 3}


@pytest.mark.parametrize("after", [2, 3])
def test_a_method_of_two_stages_resumes_without_code_of_its_own(after, tmp_path, monkeypatch):
    class TwoStages(CrossEntropy):
        def stages(self, phase):
            yield (first := next(super().stages(phase)))
            yield (second := replace(first, network=phase.network(), objective=Supervised(), teacher=first.network))
            return second.network

    monkeypatch.setitem(METHODS, "ce", TwoStages)
    with interrupted(after):
        tailwise.train(DATA, tmp_path / "model", method="ce", **QUICK)
    resumed = tailwise.train(DATA, tmp_path / "model", resume=True, method="ce", **QUICK)
    assert_same_model(resumed, tailwise.train(DATA, method="ce", **QUICK))
    assert [record["stage"] for record in resumed.history] == [0, 0, 1, 1]


def test_with_rarer_checkpoints_a_run_resumes_from_the_last_to_the_same_end(tmp_path, monkeypatch):
    """As with CUDA graphs. A stage's first and last epochs are always written."""
    settings = RICH | {"epochs": 4}
    unbroken = tailwise.train(DATA, **settings)
    monkeypatch.setattr("tailwise.engine.hardware.Hardware.checkpoint_seconds", 1000)
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "model", **settings)
    assert Checkpoint.read(tmp_path / "model" / "checkpoint.safetensors").epochs_done(0) == 1
    with mock.patch.object(Checkpoint, "save", autospec=True, side_effect=Checkpoint.save) as save:
        resumed = tailwise.train(DATA, tmp_path / "model", resume=True, **settings)
    assert [call.args[3]["epoch"] for call in save.call_args_list] == [2, 4]
    assert [record["epoch"] for record in resumed.history] == [1, 2, 3, 4]
    assert_same_model(resumed, unbroken)


@pytest.mark.parametrize("optimiser", ["adamw", "nadam", "rmsprop", "adafactor", "adagrad", "asgd"])
@pytest.mark.usefixtures("shallow")
def test_any_optimiser_resumes_exactly(optimiser, tmp_path):
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "model", optimiser=optimiser, **QUICK)
    resumed = tailwise.train(DATA, tmp_path / "model", resume=True, optimiser=optimiser, **QUICK)
    assert_same_model(resumed, tailwise.train(DATA, optimiser=optimiser, **QUICK))


def test_evaluating_does_not_change_the_weights_and_the_seed_does():
    often, never, other = (
        tailwise.train(DATA, test=DATA, **RICH | change) for change in ({}, {"evaluate_every": 0}, {"seed": 1})
    )
    assert_same_model(often, never)
    assert not torch.equal(weights(often), weights(other))


def test_a_killed_process_resumes(photos, tmp_path):
    out, flags = tmp_path / "model", [*QUICK_FLAGS, "--epochs=12"]
    command = [sys.executable, "-m", "tailwise", "train", photos, "--out", out, *flags]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (out / "checkpoint.safetensors").exists():
            time.sleep(0.005)
        process.kill()
    with pytest.raises(TailwiseError, match=r"unfinished.*--resume"):
        tailwise.load(out)
    settings = QUICK | {"epochs": 12}
    assert_same_model(tailwise.train(photos, out, resume=True, **settings), tailwise.train(photos, **settings))


@pytest.mark.usefixtures("shallow")
def test_a_disk_that_fills_at_any_write_leaves_a_whole_model_and_a_run_that_resumes(tmp_path):
    old, new = (tailwise.train(DATA, seed=seed, **QUICK) for seed in (0, 1))
    for writes in count():
        out = tmp_path / str(writes)
        old.save(out)
        with mock.patch("os.fsync", side_effect=[*[None] * writes, OSError(errno.ENOSPC, "No space left on device")]):
            try:
                tailwise.train(DATA, out, overwrite=True, seed=1, **QUICK)
                break
            except TailwiseError as error:
                assert "No space left" in str(error)
        left = tailwise.load(out)
        assert_same_model(left, new if left.settings["seed"] else old)
        assert not list(out.glob(".*"))
        assert_same_model(tailwise.train(DATA, out, resume=True, overwrite=True, seed=1, **QUICK), new)
    assert writes > 4


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("tailwise.engine.epochs.learning_rate", lambda settings, epoch, done: [0.01, 1e30][epoch])
    with pytest.raises(TailwiseError, match=r"finite in epoch 2.*last good checkpoint"):
        tailwise.train(DATA, tmp_path / "model", **QUICK)
    checkpoint = Checkpoint.read(tmp_path / "model" / "checkpoint.safetensors")
    assert len(checkpoint.history) == 1
    assert all(value.isfinite().all() for value in checkpoint.tensors.values())


@pytest.mark.parametrize(
    ("data", "change", "message"),
    [
        (DATA, {}, "unfinished run. Pass --resume"),
        (DATA, {"resume": True, "epochs": 3}, "has epochs=2, not 3"),
        (colours({"red": 14, "green": 6, "blue": 2}, seed=5), {"resume": True}, "other images"),
    ],
)
def test_an_unfinished_run_is_not_mixed_with_another(data, change, message, tmp_path):
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "model", **QUICK)
    before = contents(tmp_path / "model")
    with pytest.raises(TailwiseError, match=message):
        tailwise.train(data, tmp_path / "model", **QUICK | change)
    assert contents(tmp_path / "model") == before


@pytest.mark.parametrize("after", [2, 3])
@pytest.mark.usefixtures("shallow")
def test_a_stream_resumes_between_phases_and_inside_one(after, tmp_path):
    data = colours({"red": 9, "green": 7, "blue": 5, "pink": 3})
    settings = QUICK | {
        "recipe": "cifar-incremental",
        "tasks": 2,
        "base": 2,
        "test": data,
        "memory": 3,
        "keep_copies": True,
    }
    with interrupted(after):
        tailwise.stream(data, tmp_path / "broken", **settings)
    resumed = tailwise.stream(data, tmp_path / "broken", resume=True, **settings)
    assert resumed == json.loads((tmp_path / "broken" / "metrics.json").read_text())
    tailwise.stream(data, tmp_path / "whole", **settings)
    assert_same_model(*(tailwise.load(tmp_path / name / "phase-03") for name in ("broken", "whole")))
