"""What users stored with any release opens in this one, and what their programs name is still here."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tailwise
from tailwise import TailwiseError, report
from tailwise.studies.results import page
from tests import surface
from tests.helpers import ON_CPU, colours
from tests.stored.make import DATA, TEST, UNFINISHED


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).parent / "stored" / f"format-{request.param}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored"


def test_no_promised_name_is_lost():
    assert surface.promised() - surface.offered() == set()


def test_models_predict_as_they_did_and_extend(stored):
    for name, expected in json.loads((stored / "expected.json").read_text()).items():
        model = tailwise.load(stored / name, **ON_CPU)
        answers = [dict(prediction.top) for prediction in model.predict(TEST[0], top_k=3)]
        assert answers == [pytest.approx(top, rel=1e-3) for top in expected], name
        assert model.extend(colours({"pink": 2}), epochs=1, **ON_CPU).classes == ["green", "red", "blue", "pink"]


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_format_1_answers_as_it_did_and_says_what_it_lacks(stored):
    model, strange = tailwise.load(stored / "ce", **ON_CPU), np.eye(8, dtype=np.uint8) * 255
    assert model.counts == {"green": 3, "red": 6, "blue": 3}
    assert model.settings["pixel_range"] == "full" and not model.settings["no_crop"]
    assert not model.predict(strange)[0].unknown
    for attempt in (model.review, lambda: model.edit(forget=DATA[0][:1]), lambda: model.edit(forget_group="a")):
        with pytest.raises(TailwiseError, match="format 1"):
            attempt()
    assert model.edit(rename={"red": "rouge"}).predict(strange)[0].unknown
    again = model.extend(DATA, **ON_CPU)
    assert again.counts == model.counts
    assert again.edit(forget=DATA[0][:1]).counts["red"] == 5
    whole = tailwise.load(stored / "resnet32-conv").extend(DATA, epochs=1).edit(forget=DATA[0][:1])
    assert DATA[0][0].tobytes() not in whole._trained.catalogue.samples.store.values().tobytes()


@pytest.mark.pages
def test_records_still_make_a_page(stored):
    assert "Before and after extending" in report.write(stored / "ride").read_text(encoding="utf-8")


@pytest.mark.pages
def test_studies_still_make_their_tables(stored):
    page.write(stored / "studies")
    for measure, score in json.loads((stored / "scores.json").read_text()).items():
        with (stored / "studies" / measure / "tables.csv").open() as file:
            assert [float(row["mean"]) for row in csv.DictReader(file)] == [pytest.approx(score)]


def test_a_checkpoint_resumes(stored, caplog):
    caplog.set_level("INFO", "tailwise")
    assert len(tailwise.train(DATA, stored / "unfinished", resume=True, **UNFINISHED).history) == 2
    assert "Resuming after epoch 1" in caplog.text
