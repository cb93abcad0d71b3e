"""Nothing leaves the machine, stays behind when it is forgotten, or changes in the program that calls us."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.common import files
from tailwise.data.shelves import stamp_files
from tailwise.engine.hardware import Hardware
from tests.helpers import QUICK, colours, contents, write_folders

DATA = colours({"red": 20, "green": 12})
# Stands in for the C library's ways to the network, for native code too. It notes each attempt and lets none through.
WATCHER = r"""
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
static int refuse(const char *what) {
    FILE *notes = fopen(getenv("ATTEMPTS"), "a");
    fprintf(notes, "%s\n", what);
    fclose(notes);
    errno = ENETUNREACH;
    return -1;
}
int connect(int socket, const short *family, unsigned length) {
    errno = ENOENT;
    return *family == 1 ? -1 : refuse("connect");  /* 1 is a socket in the file system */
}
int getaddrinfo(const char *host, const char *service, const void *hints, void *found) { return refuse("lookup"); }
long sendto(int socket, const void *content, unsigned long length, int flags, const void *to, unsigned size) {
    return to ? refuse("send") : -1;
}
"""
WORK = """
import time, tailwise
model = tailwise.train("photos", "model", recipe="frozen", backbone="some/backbone", precision="int8", epochs=2)
model.predict("photos")
model.export("model.onnx")
tailwise.load("model.onnx").predict("photos")
time.sleep(3)
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD and a compiler")
def test_training_predicting_and_exporting_open_no_connection(wide, tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "watcher.so"], input=WATCHER.encode(), cwd=tmp_path)
    write_folders(tmp_path / "photos", *DATA)
    cached = tmp_path / "hub" / "models--some--backbone"
    shutil.copytree(wide["backbone"], cached / "snapshots" / ("0" * 40))
    files.write(cached / "refs" / "main", b"0" * 40)
    # Nothing is inherited, since onnxruntime keeps quiet where it sees that it runs in CI.
    environment = {"HOME": tmp_path, "HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    environment |= {"LD_PRELOAD": tmp_path / "watcher.so", "ATTEMPTS": (notes := tmp_path / "attempts")}

    def attempts(program):
        notes.write_text("")
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
        return notes.read_text().split()

    assert attempts("import ctypes; ctypes.CDLL(None).getaddrinfo(b'localhost', None, None, None)") == ["lookup"]
    assert attempts(WORK) == []


def test_a_forgotten_image_leaves_every_cache(frozen, backbones, tmp_path):
    photos = write_folders(tmp_path / "photos", *DATA)
    Image.open(photos / "red/000.png").save(photos / "red/copy.bmp")
    models = [tailwise.train(photos, **frozen | {"backbone": backbone}) for backbone in backbones.values()]

    def cached(name):
        held = b"".join(contents(files.cache_folder()).values())
        parts = [model._trained.catalogue.samples for model in models]
        return [part.examples(part["name"] == name).values().tobytes()[:32] in held for part in parts]

    assert cached("red/000.png") == [True, True]
    shutil.rmtree(photos)
    models[0].edit(forget="red/000.png")
    assert (cached("red/000.png"), cached("red/001.png")) == ([False, False], [True, True])


def test_a_test_images_thumbnail_can_be_forgotten(frozen, tmp_path):
    test = write_folders(tmp_path / "test", colours({"red": 2}, seed=1)[0], ["green", "red"])
    model = tailwise.train(DATA, tmp_path / "m", test=test, **frozen)
    (thumbnail,) = (row["thumbnail"].encode() for row in model._trained.records.mistakes)
    assert thumbnail in b"".join(contents(tmp_path / "m").values())
    for image in (shutil.copy(test / "green/000.png", tmp_path / "renamed.png"), "green/000.png"):
        assert model.edit(tmp_path / "n", forget=image, overwrite=True).counts == model.counts
        assert thumbnail not in b"".join(contents(tmp_path / "n").values())


def test_a_file_that_changes_under_its_old_size_and_time_is_read_again(frozen, tmp_path):
    def write(top):
        for number in range(4):
            path = tmp_path / "deep" / "ab"[number % 2] / f"{number}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.linspace(900 * number, top, 64).reshape(8, 8).astype(np.uint16)).save(path)
            os.utime(path, (0, 0))
        return tailwise.train(tmp_path / "deep", **frozen).settings["pixel_range"][1]

    assert (write(4000), write(60000)) == (4095, 65535)
    assert stamp_files(tmp_path.glob("deep/*/*")) == stamp_files(tmp_path.glob("deep/*/*"))


@pytest.mark.skipif(sys.platform == "win32", reason="has no flock")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_written_to_by_one_run_at_a_time(code, tmp_path):
    with mock.patch("fcntl.flock", side_effect=OSError(code, os.strerror(code))):
        tailwise.train(DATA, tmp_path / "m", **QUICK)
        assert not list((tmp_path / "m").glob(".*"))
        with files.locked(tmp_path / "m" / ".tailwise.lock"), pytest.raises(TailwiseError, match="Another run"):
            tailwise.train(DATA, tmp_path / "m", overwrite=True, **QUICK)
    assert tailwise.load(tmp_path / "m").classes == ["green", "red"]


def test_predictions_outlive_a_file_that_is_open_elsewhere(cli, saved, photos, tmp_path):
    (out := tmp_path / "labels.csv").write_text("old")
    with mock.patch.object(Path, "replace", side_effect=PermissionError(errno.EACCES, "in use")):
        result = cli("predict", saved, photos / "test", "--out", out, "--overwrite")
    assert result.status == 1 and "labels (2).csv" in result.err and out.read_text() == "old"
    assert (tmp_path / "labels (2).csv").read_text() == cli("predict", saved, photos / "test").out


@pytest.mark.parametrize("older", [True, False])
def test_the_callers_rough_products_are_off_for_our_work_and_back_after_it(older):
    matmul = torch.backends.cuda.matmul
    try:
        torch.set_float32_matmul_precision("high") if older else setattr(matmul, "fp32_precision", "tf32")
        with Hardware(torch.device("cpu")).autocast():
            assert (matmul.fp32_precision, matmul.allow_tf32) == ("ieee", False)
        assert matmul.fp32_precision == "tf32" and (not older or torch.get_float32_matmul_precision() == "high")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_importing_us_leaves_pillows_warning_of_bombs_on():
    program = (
        "import tailwise.data.images.pictures; from PIL import Image; Image._decompression_bomb_check((10**4, 10**4))"
    )
    assert b"DecompressionBombWarning" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
