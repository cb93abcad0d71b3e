"""The page says what the records say, and users' text stays text in it."""

import base64
import io
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tailwise
from tests.helpers import QUICK, colours

pytestmark = pytest.mark.pages
NAMES = {"red": '<script>alert("x")</script>', "green": r"$5 to $\10", "blue": "猫 & кот"}


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if source := dict(attributes).get("src"):
            kind, content = re.fullmatch(r"data:image/(\w+).*;base64,(.*)", source).groups()
            self.images.append((kind, base64.b64decode(content)))

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_a_runs_page(cli, frozen, tmp_path):
    images, labels = colours({"red": 20, "green": 12, "blue": 1})
    labels = [NAMES[label] for label in labels]
    unseen = colours({"red": 2, "green": 1}, seed=1)[0]
    test = unseen, [labels[0], labels[20], labels[20]]  # the second is mislabelled
    model = tailwise.train((images, labels), tmp_path, test=test, **frozen)
    page = Page(tmp_path)
    assert set(NAMES.values()) <= set(page.texts)
    assert "script" not in page.tags
    assert {"75.0%", "66.7%"} <= set(page.texts)
    assert model.metrics["test"]["confusions"] == [{"label": labels[20], "predicted": labels[0], "count": 1}]
    assert f"Not scored, for lack of test images: {NAMES['blue']}." in page.texts
    *_, thumbnail = (Image.open(io.BytesIO(content)) for kind, content in page.images if kind == "jpeg")
    np.testing.assert_allclose(np.mean(thumbnail, (0, 1)), unseen[1].mean((0, 1)), atol=5)

    written = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").unlink()
    assert cli("report", tmp_path).status == 0
    assert (tmp_path / "report.html").read_bytes() == written


def test_names_stay_text_in_the_level_map(tmp_path):
    images, labels = colours(dict.fromkeys(NAMES, 2))
    tailwise.train((images, [NAMES[label] for label in labels]), tmp_path, augment="curriculum", **QUICK)
    level_map = ElementTree.fromstring(Page(tmp_path).images[-1][1])
    assert {NAMES["green"], NAMES["blue"]} <= set(level_map.itertext())


def test_a_streams_page(frozen, tmp_path):
    data = colours({"red": 9, "green": 7, "blue": 5, "pink": 3})
    scores = tailwise.stream(data, tmp_path / "out", tasks=2, test=data, keep_copies=True, method="naive", **frozen)
    texts = Page(tmp_path / "out").texts
    assert texts[texts.index("average accuracy") - 1] == f"{scores['average_accuracy']:.1%}"


@pytest.mark.parametrize("content", [None, "{}", "[1", '{"class_counts": 3}'])
def test_missing_or_damaged_records_get_one_line(content, cli, saved, tmp_path):
    metrics = shutil.copytree(saved, tmp_path / "model") / "metrics.json"
    metrics.unlink() if content is None else metrics.write_text(content)
    result = cli("report", tmp_path / "model")
    assert result.status == 1
    assert re.fullmatch(r"error: .*(no finished run|damaged).*\n", result.err)


def test_tensorboard_has_every_epoch(photos, tmp_path):
    model = tailwise.train(photos, tmp_path, tensorboard=True, **QUICK)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([record["loss"] for record in model.history])
