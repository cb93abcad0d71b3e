"""No file of the user's is lost, and no damage passes unseen."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import torch

import tailwise
from tailwise import TailwiseError, report
from tailwise.common import files
from tailwise.engine import hardware
from tailwise.engine.checkpoint import Checkpoint
from tailwise.settings import Runtime
from tests.helpers import ON_CPU, QUICK, assert_same_model, colours, contents, interrupted, write_folders

DATA, NEW = colours({"red": 6, "green": 4}), colours({"blue": 3})


def test_predict_replaces_a_file_only_when_told_and_never_its_input(cli, saved, photos, tmp_path):
    (out := tmp_path / "labels.csv").write_text(mine := f"path\n{next(photos.glob('test/red/*'))}\n")
    assert "--overwrite" in cli("predict", saved, photos, "--out", out).err
    assert "one of the inputs" in cli("predict", saved, out, "--out", out, "--overwrite").err
    assert out.read_text() == mine
    assert cli("predict", saved, photos, "--out", out, "--overwrite").status == 0


@pytest.mark.parametrize("name", ["metrics.json", "model.json", "checkpoint.safetensors", "notes.txt"])
@pytest.mark.parametrize("command", [tailwise.train, lambda *a, **k: tailwise.stream(*a, tasks=1, test=DATA, **k)])
def test_resuming_touches_no_folder_that_holds_no_run(name, command, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("{}")
    with pytest.raises(TailwiseError):
        command(DATA, out, resume=True, **QUICK)
    assert contents(out) == {name: b"{}"}


def test_extending_replaces_no_folder_that_the_model_was_saved_to(tmp_path):
    model = tailwise.train(DATA, **QUICK)
    model.save(tmp_path / "m")
    (tmp_path / "link").symlink_to(tmp_path / "m")
    for out in ("m", "link"):
        with pytest.raises(TailwiseError, match="never changes the source"):
            model.extend(NEW, tmp_path / out, overwrite=True)


@pytest.mark.parametrize("flags", [{}, {"overwrite": True}, {"resume": True}])
def test_a_second_run_on_one_folder_is_refused(flags, tmp_path):
    save, refusals = Checkpoint.save, []

    def intrude(*arguments):
        with pytest.raises(TailwiseError, match="Another run is writing") as refusal:
            tailwise.train(DATA, tmp_path / "m", seed=1, **QUICK | flags)
        refusals.append(refusal)
        save(*arguments)

    with mock.patch.object(Checkpoint, "save", intrude):
        model = tailwise.train(DATA, tmp_path / "m", **QUICK)
    assert len(refusals) == 2
    assert_same_model(tailwise.load(tmp_path / "m"), model)
    assert not list((tmp_path / "m").glob(".*"))


@pytest.mark.parametrize(
    "harm", [lambda b: b[:-9000] + bytes(4096) + b[-4904:], lambda b: b.replace(b'epoch\\": 1', b'epoch\\": 2')]
)
def test_a_checkpoint_with_changed_bytes_is_refused_and_the_advice_works(harm, tmp_path):
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "m", **QUICK)
    path = tmp_path / "m" / "checkpoint.safetensors"
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(TailwiseError, match=r"damaged.*--overwrite"):
        tailwise.train(DATA, tmp_path / "m", resume=True, **QUICK)
    assert_same_model(tailwise.train(DATA, tmp_path / "m", overwrite=True, **QUICK), tailwise.train(DATA, **QUICK))


def test_a_resumed_run_keeps_the_preprocessing_that_it_began_with(frozen, tmp_path):
    frozen = frozen | {"method": "focal"}  # which takes the loop, and so leaves checkpoints
    with interrupted(after=2):
        tailwise.train(DATA, tmp_path / "m", no_crop=False, **frozen)
    assert tailwise.train(DATA, tmp_path / "m", resume=True, **frozen).settings["no_crop"] is False


@pytest.mark.parametrize("name", ["metrics.json", "history.jsonl"])
def test_a_damaged_record_is_named_and_the_model_still_works(name, saved, tmp_path, caplog):
    path = shutil.copytree(saved, tmp_path / "m") / name
    path.write_bytes(path.read_bytes()[:-20])
    assert tailwise.load(path.parent).predict(DATA[0]) == tailwise.load(saved).predict(DATA[0])
    assert name in caplog.text


def test_a_killed_writers_leftovers_go_and_a_living_ones_stay(tmp_path):
    code = "import os, pathlib; from tailwise.common import files\nwith files.atomic(pathlib.Path('a')): os._exit(9)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path)
    assert list(tmp_path.glob("*.partial"))
    with files.atomic(tmp_path / "b", b"slow"):
        files.write(tmp_path / "c", b"quick")
    assert contents(tmp_path) == {"b": b"slow", "c": b"quick"}


def test_a_folder_that_refuses_writes_is_tried_once(tmp_path):
    with mock.patch("os.open", side_effect=PermissionError(13, "Access is denied")) as attempt:
        with pytest.raises(TailwiseError, match="Access is denied"):
            tailwise.train(DATA, tmp_path / "m", **QUICK)
        assert attempt.call_count == 1


def test_control_characters_break_no_row_and_reach_no_terminal(cli, tmp_path):
    names = ["a\rb", "\x1b[2Jc"]
    tailwise.train((DATA[0], names * 5), tmp_path / "m", **QUICK)
    images = write_folders(tmp_path / "images", colours({"red": 4}, seed=1)[0], names * 2)
    (images / names[1] / "broken.png").touch()
    cli("predict", tmp_path / "m", images, "--out", tmp_path / "a.csv", "--top-k=2")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_bytes().decode(), newline="")))
    assert [row["path"] for row in rows] == list(map(str, sorted(images.glob("*/*"))))
    assert {rows[0]["label"], rows[0]["label_2"]} == set(names)
    for command in (["predict", tmp_path / "m", images], ["evaluate", tmp_path / "m", images], ["inspect", images]):
        result = cli(*command)
        assert "\x1b" not in result.out + result.err and "\\x1b[2Jc" in result.out


def test_a_narrow_console_and_a_broken_plugin_stop_no_command(tmp_path):
    tailwise.train((DATA[0], ["猫", "кот"] * 5), tmp_path / "m", **QUICK)
    write_folders(tmp_path / "images", *NEW)
    (tmp_path / "mine.py").write_text("import not_installed")
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text("[tailwise.methods]\nmine = mine\n")

    def run(*arguments):
        command, narrow = [sys.executable, "-m", "tailwise", *arguments], os.environ | {"PYTHONIOENCODING": "cp1252"}
        return subprocess.run(command, cwd=tmp_path, env=narrow, capture_output=True, check=True)

    assert "猫" in run("predict", "m", "images", "--top-k=2").stdout.decode()
    listed = run("list", "--json")
    assert "ce" in json.loads(listed.stdout)["methods"] and b"plugin mine" in listed.stderr


@pytest.mark.parametrize("method", ["naive", "lwf"])
def test_exemplars_that_were_never_learnt_do_not_move_the_prior(method):
    few, many = (tailwise.train(DATA, method=method, memory=size, **QUICK).extend(NEW, **ON_CPU) for size in (1, 6))
    assert few.predict(DATA[0], top_k=3, prior="uniform") == many.predict(DATA[0], top_k=3, prior="uniform")


@pytest.mark.pages
def test_the_report_owns_up_to_its_own_faults(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("tailwise.report.figures.learning_curves", lambda history: history[99])
    with pytest.raises(TailwiseError, match=r"A fault in tailwise.*IndexError"):
        report.write(shutil.copytree(saved, tmp_path / "m"))


def test_an_export_that_cannot_fit_is_refused_before_it_starts(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("tailwise.networks.graphs.tracing.MAX_BYTES", 10**6)
    monkeypatch.setattr("torch.onnx.export", None)
    with pytest.raises(TailwiseError, match="one ONNX file holds at most"):
        tailwise.load(saved).export(tmp_path / "m.onnx")


def test_a_gpu_that_pytorch_has_no_kernels_for_is_not_chosen(monkeypatch, caplog):
    for name, value in {"is_available": True, "current_device": 0, "device_count": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError("no kernel image is available")))
    monkeypatch.setattr(hardware, "_fault", hardware._fault.__wrapped__)
    assert hardware.Hardware.choose(Runtime()).device.type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(TailwiseError, match="--device cpu"):
        hardware.Hardware.choose(Runtime(device="cuda"))


def test_float32_on_a_gpu_turns_tf32_off_and_back():
    with hardware.Hardware(torch.device("cuda")).autocast():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
