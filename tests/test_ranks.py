"""Two ranks on the CPU, under torchrun."""

import numpy as np
import pandas as pd
import pytest
import torch

import tailwise
from tailwise.common import ranks
from tests import on_ranks
from tests.helpers import assert_same_model, torchrun


def test_two_ranks_learn_as_one_process_does_agree_resume_after_a_kill_and_share_a_study(backbones, tmp_path):
    killed = torchrun("tests.on_ranks", "first_launch", tmp_path, backbones["transformers"])
    assert "SIGKILL" in killed.stderr and (tmp_path / "killed/phase-02/checkpoint.safetensors").exists(), killed.stderr

    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    encoded = [own.pop("encoded") for own in (first, second)]
    assert sum(encoded) == len(on_ranks.OLD[1]) and abs(encoded[0] - encoded[1]) <= 1
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    alone = on_ranks.without_chance_or_batch_norm()
    alone["eqlv2"]["objectives"] /= 2  # only the ratio of its totals counts, and the ranks keep means
    torch.testing.assert_close(first["exact"], alone, rtol=1e-4, atol=1e-5)

    resumed = torchrun("tests.on_ranks", "second_launch", tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    models = [tailwise.load(tmp_path / name / "phase-02") for name in ("killed", "unbroken")]
    assert_same_model(*models)
    assert models[0].metrics["hardware"]["ranks"] == 2

    dealt = [(tmp_path / f"dealt-{rank}").read_text().split() for rank in (0, 1)]
    runs = [tmp_path / "study/runs" / name for share in dealt for name in share]
    assert list(map(len, dealt)) == [3, 3] and sorted(runs) == sorted((tmp_path / "study/runs").iterdir())
    assert {tailwise.load(run).metrics["hardware"]["ranks"] for run in runs} == {1}


def test_two_ranks_share_out_predicting(saved, photos, cli, tmp_path):
    run = torchrun("tailwise", "predict", saved, photos / "test", "--out", tmp_path / "two.csv")
    assert run.returncode == 0, run.stderr
    cli("predict", saved, photos / "test", "--out", tmp_path / "one.csv")
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / name) for name in ("one.csv", "two.csv")), atol=1e-4)


@pytest.mark.slow
def test_two_ranks_agree_in_every_method(tmp_path):
    run = torchrun("tests.on_ranks", "every_method", tmp_path)
    assert run.returncode == 0, run.stderr
    torch.testing.assert_close(*(torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)


@pytest.mark.parametrize(("count", "rows"), [(2, 7), (3, 1), (4, 16)])
def test_shares_are_equal_and_cover_every_row(count, rows, monkeypatch):
    monkeypatch.setattr(ranks, "count", lambda: count)
    shares = []
    for rank in range(count):
        monkeypatch.setattr(ranks, "rank", lambda rank=rank: rank)
        shares.append(ranks.share(np.arange(rows), 2))
    assert np.stack(shares).ravel()[:rows].tolist() == list(range(rows)) and len(shares[0]) >= 2
