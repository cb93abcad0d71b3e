"""What lets a model grow large and be served: one pass over the files, shards, and no state that threads share."""

import logging
import pickle
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.common import arrays, progress, ranks
from tailwise.data.features import Features
from tailwise.data.images import survey
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.shelves import Shelf
from tailwise.store import catalogues, parts
from tests.helpers import QUICK, assert_same_model, colours, weights, write_folders

DATA = colours({"red": 150, "green": 100, "blue": 50})


@pytest.fixture
def opened(monkeypatch):
    """How often each image's file is opened."""
    counts, path_open, image_open = Counter(), Path.open, Image.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: counts.update([path]) or path_open(path, *a, **k))
    monkeypatch.setattr(Image, "open", lambda file, *a, **k: counts.update([file]) or image_open(file, *a, **k))
    return lambda: Counter(count for file, count in counts.items() if str(file).endswith(".png"))


@pytest.mark.parametrize("recipe", ["frozen", "adapt", "cifar-lt"])
def test_each_file_is_read_once(recipe, frozen, opened, tmp_path):
    write_folders(tmp_path / "data/train", *DATA)
    write_folders(tmp_path / "data/test", *colours({"red": 9}, 1))
    tailwise.train(tmp_path / "data", **(QUICK if recipe == "cifar-lt" else frozen | {"recipe": recipe, "epochs": 1}))
    assert opened() == {1: 309}


@pytest.fixture
def small_shelf(monkeypatch):
    monkeypatch.setattr(survey, "SHELF_BYTES", 3000)
    monkeypatch.setattr(Shelf.__init__, "__defaults__", (3000,))


@pytest.mark.usefixtures("small_shelf")
def test_past_the_shelf_only_the_few_pictures_that_are_kept_are_read_again(frozen, opened, tmp_path):
    tailwise.train(write_folders(tmp_path / "data", *DATA), **frozen)
    assert opened().keys() <= {1, 2, 3} and opened()[1] > 300 - 120 - 32


@pytest.mark.usefixtures("small_shelf")
def test_a_deep_image_that_the_survey_misses_still_sets_the_range(frozen, tmp_path):
    photos = write_folders(tmp_path / "data", *DATA)
    Image.fromarray(np.linspace(0, 4000, 64).reshape(8, 8).astype(np.uint16)).save(photos / "red/z.png")
    for settings in (frozen, QUICK):
        model = tailwise.train(photos, **settings)
        assert_same_model(model, tailwise.train(photos, pixel_range=(0, 4095), unit_floats=True, **settings))


def test_mapped_arrays_and_many_shards_change_nothing(frozen, tmp_path, monkeypatch):
    expected = tailwise.train(DATA, **frozen).extend(colours({"pink": 9})).edit(forget=DATA[0][:1])
    monkeypatch.setattr(arrays, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(arrays, "_AT_A_TIME", 500)
    monkeypatch.setattr(catalogues, "SHARD_BYTES", 64 * 70)
    tailwise.train(DATA, tmp_path / "a", **frozen)
    tailwise.load(tmp_path / "a").extend(colours({"pink": 9}), tmp_path / "b")
    shared = [path for path in tmp_path.glob("b/shard-*") if path.stat().st_nlink == 2]
    assert len(list(tmp_path.glob("b/shard-*"))) == 5 and len(shared) == 4
    model = tailwise.load(tmp_path / "b").edit(forget=DATA[0][:1])
    assert_same_model(model, expected)
    assert model.metrics["validation"] == expected.metrics["validation"] and model.review() == expected.review()


def test_predicting_needs_no_file_of_the_catalogue(frozen, tmp_path):
    model = tailwise.train(DATA, tmp_path / "m", **frozen)
    pickled, opened = pickle.dumps(tailwise.load(tmp_path / "m")), tailwise.load(tmp_path / "m")
    for path in (tmp_path / "m").iterdir():
        if parts.tells_of_images(path.name):
            path.unlink()
    bare = tailwise.load(tmp_path / "m")
    assert bare.predict(DATA[0][:9]) == model.predict(DATA[0][:9]) and bare.counts == model.counts
    with pytest.raises(TailwiseError, match=r"removed or replaced.*can still predict"):
        opened.review()
    shutil.rmtree(tmp_path / "m")
    assert pickle.loads(pickled).review() == model.review()


def test_reviewing_renaming_and_calibrating_fit_no_head(frozen, tmp_path, monkeypatch):
    model = tailwise.train(DATA, tmp_path / "m", **frozen)
    monkeypatch.setattr("tailwise.heads.fitting._solved", None)
    later = tailwise.load(tmp_path / "m").edit(rename={"red": "rouge"}).calibrate(recall={"blue": 0.5})
    assert later.metrics["validation"]["forecasts"] == model.metrics["validation"]["forecasts"]
    assert len(later.review()) == len(model.review())


def test_writers_of_the_cache_never_share_a_file_and_a_torn_record_is_absent(tmp_path):
    keys, marks, identity = [str(n).encode() * 64 for n in range(4)], np.zeros(2, FINGERPRINT), "a" * 32
    with Features(identity) as first, Features(identity) as second:
        first.add(keys[:2], marks, np.eye(2, dtype=np.float32))
        second.add(keys[2:], marks, 2 * np.eye(2, dtype=np.float32))
    one, other = sorted(tmp_path.glob("cache/features/*.values"))
    one.write_bytes(one.read_bytes()[:-3])
    other.write_bytes(b"\1" + other.read_bytes()[1:])
    with Features(identity) as cache:
        assert [found and found[1].tolist() for found in map(cache.get, keys)] == [[1, 0], None, None, [0, 2]]
        cache.add(keys[1:3], marks, 3 * np.eye(2, dtype=np.float32))
    with Features(identity) as cache:
        assert [cache.get(key)[1].tolist() for key in keys] == [[1, 0], [3, 0], [0, 3], [0, 2]]


def test_threads_that_train_and_predict_at_once_get_what_each_would_alone(frozen):
    small, model = colours({"red": 20, "green": 9}), tailwise.train(DATA, **frozen)
    jobs = [
        lambda: weights(tailwise.train(small, **QUICK)),
        lambda: weights(tailwise.train(small, method="ldam", **frozen)),
        lambda: weights(model.extend(colours({"pink": 9}))),
        lambda: torch.from_numpy(np.stack([model.predict_proba(small[0]) for _ in range(20)])),
    ]
    alone, state = [job() for job in jobs], torch.get_rng_state()
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=[1]) as pool:
        assert all(map(torch.equal, pool.map(lambda job: job(), jobs), alone))
    assert torch.equal(state, torch.get_rng_state()) and not torch.backends.cudnn.benchmark


def test_one_thread_neither_hushes_another_nor_parts_it_from_its_ranks(caplog):
    caplog.set_level(logging.INFO, "tailwise")
    with progress.hushed(), ranks.apart():
        progress.log.info("mine")
        other = threading.Thread(target=lambda: progress.log.info(f"apart: {ranks._apart.get()}"))
        other.start()
        other.join()
    assert caplog.messages == ["apart: False"]
