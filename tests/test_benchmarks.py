"""The timing scripts reach into the engine, so a change there could break them unseen."""

import json
import sys
from unittest import mock

import pytest

import tailwise
from benchmarks import catalogue, epoch, reweighting
from tests.helpers import colours, write_folders


@pytest.mark.usefixtures("shallow")
def test_the_cost_of_reweighting_is_reported_for_each_step_and_phase(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["reweighting", "--device", "cpu", "--steps", "1", "--phases", "2"])
    reweighting.main()
    report = json.loads(capsys.readouterr().out)
    assert report["overhead"] == pytest.approx(report["reweighting_ms"] / report["distilling_ms"] - 1, abs=0.01)
    assert [phase["seconds"] > 0 for phase in report["phases"]] == [True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_made_up_catalogue_is_a_model_that_can_be_edited(frozen, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "tune_process", lambda: None)
    monkeypatch.setattr(catalogue, "threading", mock.Mock())
    monkeypatch.setattr(catalogue, "CLASSES", 4)
    tailwise.train(colours({"red": 8, "blue": 8}), tmp_path / "m", **frozen)
    catalogue.made_up(tmp_path / "m", 900, tmp_path / "large")
    report = catalogue.measured(tmp_path / "large", tmp_path)
    assert report["images"] == 900 and len(tailwise.load(tmp_path / "renamed").classes) == 3


def test_an_epoch_is_timed_beside_the_usual_way_and_the_whole_run_is_kept(tmp_path, monkeypatch, capsys):
    for split in ("train", "test"):
        write_folders(tmp_path / "data" / split, *colours({"red": 8, "blue": 8}, seed=len(split), size=32))
    settings = json.dumps({"imbalance": 2, "device": "cpu", "precision": "float32", "kernels": False})
    flags = ["--settings", settings, "--workers", "0", "--whole-run", "2", "--out", str(tmp_path / "model")]
    monkeypatch.setattr("sys.argv", ["epoch", str(tmp_path / "data"), *flags])
    epoch.main()
    report = json.loads(capsys.readouterr().out)
    assert report["images"] == 12
    usual, ours = (report["level_5"][way]["probe"] + report["level_5"][way]["train"] for way in ("usual", "ours"))
    assert report["level_5"]["speed_up"] == pytest.approx(usual / ours, abs=0.01)
    assert report["whole_run"]["usual"] == pytest.approx(2 * sum(report["level_0"]["usual"].values()), abs=0.06)
    assert len(tailwise.load(tmp_path / "model").history) == 2
