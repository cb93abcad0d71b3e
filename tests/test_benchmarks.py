"""The timing script reaches into the engine, so a change there could break it unseen."""

import json

import pytest

from benchmarks import reweighting


@pytest.mark.usefixtures("shallow")
def test_the_cost_of_reweighting_is_reported_for_each_step_and_phase(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["reweighting", "--device", "cpu", "--steps", "1", "--phases", "2"])
    reweighting.main()
    report = json.loads(capsys.readouterr().out)
    assert report["overhead"] == pytest.approx(report["reweighting_ms"] / report["distilling_ms"] - 1, abs=0.01)
    assert [phase["seconds"] > 0 for phase in report["phases"]] == [True, True]
