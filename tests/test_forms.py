"""One labelled set, written in many forms, is always read as the same pairs of image and label, or refused."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwise import TailwiseError
from tests.helpers import advice, pairs, touch

CLASSES = ["cat", "big, old dog", 'the "best"', "猫", "train", "7", "NA"]
PATHS = {
    "relative": lambda root, file: file,
    "absolute": lambda root, file: str(root / file),
    "windows": lambda root, file: "D:\\field work\\" + file.replace("/", "\\").upper(),
    "url": lambda root, file: f"https://example.org/x/{file}?v=1".replace(" ", "%20"),
    "bare": lambda root, file: file.removesuffix(".jpg"),
}
EXTRAS = {
    "id": range(1, 20),
    "grader": ["ann", "bo", "ann"],
    "note": ["", 'a 7" one', "two\nlines, here"],
    "blurry": [0, 1, 1],
    "category": ["x", "y", "y", "x"],
    "width": [640, 480.5],
}
HEADINGS = [("path", "label"), ("File Name", "Class"), ("image_id", "species"), ("photo", "verdict")]
FORMS = [",", ";", "\t", "|", "headless", "jsonl", "json", "xlsx", "parquet", "frame"]


def saved(frame, form, root):
    if form == "frame":
        return frame
    path = root / f"labels.{form if form.isalpha() and form != 'headless' else 'csv'}"
    if form == "xlsx":
        frame.to_excel(path, index=False, startrow=2)
    elif form == "parquet":
        frame.astype(str).to_parquet(path, index=False)
    elif form in ("json", "jsonl"):
        path.write_text(frame.to_json(orient="records", lines=form == "jsonl"))
        assert json.loads(path.read_text().splitlines()[0])
    else:
        frame.to_csv(path, sep="," if form == "headless" else form, index=False, header=form != "headless")
    return path


@settings(max_examples=300)
@given(st.data())
def test_every_form_gives_the_same_pairs_or_advice_that_does(data):
    def pick(choices):
        return data.draw(st.sampled_from(list(choices)))

    labels = data.draw(st.lists(st.sampled_from(CLASSES), min_size=4, max_size=8).filter(lambda x: len(set(x)) > 1))
    files = [f"cam {row % 2}/{row // 2 + 1}.jpg" for row in range(len(labels))]  # names repeat between the folders
    marks, spelt, form = pick([None, ("train", "test"), ("Training", "held out")]), pick(PATHS), pick(FORMS)
    (path_heading, label_heading), one_hot = pick(HEADINGS), form != "headless" and pick([False, False, True])
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        touch(root, *files, "cam 2/1.jpg", "cam 2/2.jpg")
        columns = {path_heading: [PATHS[spelt](root, file) for file in files]}
        if one_hot:
            columns |= {name: [int(label == name) for label in labels] for name in dict.fromkeys(labels)}
        else:
            columns[label_heading] = labels
        if marks:
            columns["data set"] = [marks[row % 3 == 2] for row in range(len(files))]
        # A column that is named as labels are is taken for them, unless the true ones are named so too.
        unfair = {"category", "blurry"} if one_hot else {"category"} if label_heading == "verdict" else set()
        for name in data.draw(st.lists(st.sampled_from(sorted(EXTRAS.keys() - unfair)), unique=True)):
            columns[name] = (list(EXTRAS[name]) * 8)[: len(files)]
        frame = pd.DataFrame(columns)[data.draw(st.permutations(list(columns)))]
        source = saved(frame.iloc[data.draw(st.permutations(range(len(files))))], form, root)

        expected = {}
        for row, (file, label) in enumerate(zip(files, labels, strict=True)):
            expected.setdefault(("train", "test")[row % 3 == 2] if marks else "all", {})[file] = label

        def readings(**flags):
            """What comes of following every piece of advice."""
            try:
                return [pairs(source, root, images=root, **flags)]
            except TailwiseError:
                offers = [flag for flag in advice(source, root, images=root, **flags) if flag.keys() - flags.keys()]
                return [found for flag in offers for found in readings(**flags, **flag)]

        assert expected in readings()
