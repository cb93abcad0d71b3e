import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import settings

import tailwise
from tailwise.cli.main import main
from tailwise.common.progress import log
from tests import worded
from tests.helpers import ON_CPU, QUICK, colours, write_backbones, write_folders
from tests.pillow_oracle import truncating_blend

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the tensors here are too small to share out
Result = namedtuple("Result", "status out err")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAILWISE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_pages(request, monkeypatch):
    """Drawing a report takes longer than most tests' training."""
    if not request.node.get_closest_marker("pages"):
        monkeypatch.setattr("tailwise.report.write", lambda folder: None)


@pytest.fixture
def shallow(monkeypatch):
    """One block in each of the ResNet's stages, for tests that go through every method."""
    monkeypatch.setattr("tailwise.networks.backbones.resnet32.BLOCKS", 1)


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    return write_backbones(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="session")
def tower(tmp_path_factory):
    """The folder of a backbone that knows the names of the colours."""
    return worded.write(tmp_path_factory.mktemp("worded") / "tower")


@pytest.fixture
def frozen(backbones):
    """Settings for a head on a tiny backbone."""
    return ON_CPU | {"recipe": "frozen", "backbone": backbones["transformers"], "epochs": 10}


@pytest.fixture
def closed(frozen):
    """The same for a method that takes no steps."""
    return {name: value for name, value in frozen.items() if name != "epochs"}


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """The same on a backbone that is wide enough for 8 bits."""
    import transformers

    folder = tmp_path_factory.mktemp("wide") / "backbone"
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained(folder)
    return {"recipe": "frozen", "backbone": folder, "epochs": 10, "device": "cpu"}


@pytest.fixture
def papers_pillow(monkeypatch):
    monkeypatch.setattr("PIL.Image.blend", truncating_blend)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders under train/ and test/. Do not change them."""
    root = tmp_path_factory.mktemp("photos")
    write_folders(root / "train", *colours({"red": 24, "green": 12, "blue": 4}))
    write_folders(root / "test", *colours({"red": 5, "green": 5, "blue": 5}, seed=1))
    return root


@pytest.fixture(scope="session")
def saved(photos, tmp_path_factory):
    """The folder of a model that has learnt `photos`. Do not change it."""
    folder = tmp_path_factory.mktemp("saved") / "model"
    tailwise.train(photos, folder, **QUICK | {"epochs": 12, "memory": 6})
    return folder


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process, and return its exit status, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tailwise", *map(str, arguments)])
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run
