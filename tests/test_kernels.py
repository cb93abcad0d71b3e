"""Choosing and building the kernels. `test_winograd.py` and `test_amx.py` check what they compute."""

import os
import subprocess
import sys

import pytest
import torch

import tailwise
from tailwise.engine.hardware import Hardware
from tailwise.networks.kernels import winograd
from tailwise.settings import Settings
from tests.helpers import QUICK, assert_same_model, colours, interrupted
from tests.test_winograd import pytestmark  # noqa: F401

DATA, FULL_SIZE = colours({"red": 9, "green": 6}), QUICK | {"image_size": 32, "epochs": 2}


@pytest.mark.parametrize("method", ["ce", "ride", "lucir", "podnet", "balpoe"])
@pytest.mark.usefixtures("shallow")
def test_they_are_used_unasked_named_in_the_record_and_resume_exactly(method, tmp_path, monkeypatch):
    calls, call = [], winograd._call
    monkeypatch.setattr(winograd, "_call", lambda *arguments: calls.append(call(*arguments)))
    plain = tailwise.train(DATA, method=method, kernels=False, **FULL_SIZE)
    assert plain.metrics["hardware"]["kernels"] == "pytorch" and not calls
    fast = tailwise.train(DATA, method=method, **FULL_SIZE)
    assert fast.metrics["hardware"]["kernels"] == "winograd" and calls
    assert [epoch["loss"] for epoch in fast.history] == pytest.approx(
        [epoch["loss"] for epoch in plain.history], rel=1e-2
    )
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "m", method=method, **FULL_SIZE)
    assert_same_model(tailwise.train(DATA, tmp_path / "m", resume=True, method=method, **FULL_SIZE), fast)


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-compiler", "need a C++ compiler"), ("false", "cannot build")]
)
def test_without_a_compiler_pytorchs_run_and_a_line_says_why(compiler, reason, monkeypatch, caplog):
    caplog.set_level("INFO", "tailwise")
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(winograd, "library", winograd.library.__wrapped__)
    assert tailwise.train(DATA, **FULL_SIZE | {"epochs": 1}).metrics["hardware"]["kernels"] == "pytorch"
    assert reason in caplog.text


def test_two_runs_that_start_at_once_share_one_build(tmp_path):
    (tmp_path / "empty.cpp").touch()
    script = ["#!/bin/sh", f"cd {tmp_path}", "echo >> builds", "sleep 2", "for last; do :; done"]
    (compiler := tmp_path / "compiler").write_text("\n".join([*script, 'g++ -shared empty.cpp -o "$last"']))
    compiler.chmod(0o755)
    command = [sys.executable, "-c", "from tailwise.networks.kernels import build; build.compiled('winograd')"]
    runs = [subprocess.Popen(command, env=os.environ | {"CXX": str(compiler)}) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert (tmp_path / "builds").read_text() == "\n"


@pytest.mark.parametrize(("has_amx", "variant"), [(False, "plain"), (True, "unrectified")])
def test_where_amx_cannot_serve_they_win_over_bf16_unless_that_is_asked_for(has_amx, variant, monkeypatch):
    features = dict(torch.cpu.get_capabilities(), avx512_bf16=True, amx_bf16=has_amx)
    winograd.library()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    for precision, expected in {"auto": ("float32", "winograd"), "bf16": ("bf16", "pytorch")}.items():
        settings = Settings(device="cpu", precision=precision, variant=variant)
        chosen = Hardware.choose(settings).with_kernels(settings, settings)
        assert (chosen.precision, chosen.kernels) == expected
