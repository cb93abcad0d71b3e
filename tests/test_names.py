"""Learning from the names and the descriptions of classes."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import tailwise
from tailwise import TailwiseError
from tailwise.catalogue import entering
from tailwise.data.readers.descriptions import described
from tailwise.encoders import words
from tailwise.heads import names
from tailwise.methods.learner import Watch
from tailwise.networks.backbones.text import Tower
from tailwise.research.lesson import Lesson
from tailwise.workflows import fit_head
from tailwise.workflows.steps import resolving
from tests import worded
from tests.helpers import ON_CPU, QUICK, assert_same_model, colours, contents, write_folders

DATA = colours({"red": 24, "green": 16, "blue": 12})
TEST = colours(dict.fromkeys(["red", "green", "blue", "yellow"], 10), seed=1)


@pytest.fixture
def knowing(tower):
    return ON_CPU | {"recipe": "frozen", "backbone": tower}


def labels(model, images=TEST[0]):
    return [prediction.label for prediction in model.predict(images)]


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_texts_meet_images_as_in_the_library(family, tmp_path):
    import transformers

    folder, texts = worded.write(tmp_path, family), ["red", "a photo of a blue thing", "green sku 4"]
    model, pixels = transformers.AutoModel.from_pretrained(folder), torch.randn(5, 3, 8, 8)
    ids = worded.tokens(transformers.PreTrainedTokenizerFast.from_pretrained(folder), texts)
    with torch.no_grad(), Tower(folder) as tower:
        theirs, pooled = model(input_ids=ids, pixel_values=pixels), model.vision_model(pixels).pooler_output
        lengths = (model.visual_projection(pooled) if family == "clip" else pooled).norm(dim=1, keepdim=True)
        cosines = pooled / lengths @ torch.from_numpy(tower.embedded(texts)).T
    torch.testing.assert_close(cosines, theirs.image_embeds @ theirs.text_embeds.T, atol=1e-5, rtol=0)


@pytest.mark.parametrize("typed", ["T Shirt", "t_shirt", "  A photo of a  T shirt", "a t shirt"])
def test_spellings_of_one_name_are_one_text(typed):
    assert words.plain(typed) == "t shirt"
    assert (words.plain("LongSleeve"), words.plain("A 4"), words.plain("apple")) == ("long sleeve", "a 4", "apple")


@pytest.mark.parametrize("method", ["gradient-reweighting", "balanced-softmax", "ce", "focal", "ncm", "ridge", "wa"])
def test_a_described_class_is_found_without_images_and_can_get_some_later(method, knowing):
    model = tailwise.train(DATA, method=method, **knowing).extend(describe={"lemon": "yellow"}, method=method)
    assert model.counts == {"blue": 12, "green": 16, "red": 24, "lemon": 0}
    assert labels(model) == [label.replace("yellow", "lemon") for label in TEST[1]]
    model = model.extend(colours({"pink": 6}), method=method)
    assert model.classes[3:] == ["pink", "lemon"] and model.metrics["extension"]["new_classes"] == ["pink"]
    model = model.extend((colours({"yellow": 6})[0], ["lemon"] * 6), method=method)
    assert model.counts["lemon"] == 6 and labels(model)[-10:] == ["lemon"] * 10


def test_train_extend_and_edit_describe_alike_and_the_test_images_of_such_a_class_are_scored(knowing):
    once = tailwise.train(DATA, test=TEST, describe={"yellow": "yellow"}, **knowing)
    plain = tailwise.train(DATA, test=TEST, **knowing)
    for later in (plain.extend(describe={"yellow": "yellow"}), plain.edit(describe={"yellow": "yellow"})):
        assert np.allclose(later.predict_proba(TEST[0]), once.predict_proba(TEST[0]), atol=1e-5)
        assert later.metrics["test"]["classes"]["yellow"]["recall"] == 1
        assert later.info()["changes"][-1]["kind"] == "describe"
    assert once.metrics["validation"]["classes"]["yellow"]["support"] == 0
    assert once.edit(drop="yellow").classes == plain.classes
    assert once.edit(rename={"yellow": "gold"}).calibrate().classes == [*plain.classes, "gold"]


@pytest.mark.parametrize("others", [["0", "1", "2"], ["green", "blue", "red"]])
def test_codes_and_wrong_words_cost_nothing(others, knowing):
    data = DATA[0], [others[["red", "green", "blue"].index(label)] for label in DATA[1]]
    model, without = (tailwise.train(data, names=choice, **knowing) for choice in (True, False))
    assert [row["trust"] for row in model.metrics["names"].values()] == [0, 0, 0]
    assert np.array_equal(model.predict_proba(TEST[0]), without.predict_proba(TEST[0]))
    assert labels(model.extend(describe={"yellow": "yellow"}))[-10:] == ["yellow"] * 10


@pytest.mark.parametrize("sizes", [[1] * 12, [40] * 8 + [1] * 4])
def test_good_names_lift_classes_of_one_noisy_image_and_shuffled_ones_do_no_harm(sizes, rng):
    looks, classes, truth = rng.normal(size=(12, 128)), tuple("abcdefghijkl"), np.arange(12).repeat(50)
    texts, own = 6 * rng.normal(size=128) + looks + 2 * rng.normal(size=looks.shape), np.arange(12).repeat(sizes)
    taught, held = ((looks[rows] + 3 * rng.normal(size=(len(rows), 128)) + 5).astype("f4") for rows in (own, truth))
    samples = entering.enter(fit_head._samples(taught, np.array(classes)[own], None), None, 1).samples

    def recalls(vectors):
        vocabulary = {name: {name: vector} for name, vector in zip(classes, vectors, strict=False)}
        road = replace(resolving.for_training("frozen", ON_CPU), vocabulary=vocabulary).road(Lesson(samples, own >= 0))
        right = road.fit(Watch()).network.scores(torch.from_numpy(held)).argmax(1).numpy() == truth
        return np.array([right.mean(), right[-200:].mean()])

    plain = recalls([])
    assert (recalls(texts) - plain > [0.02, 0.1]).all()
    assert (recalls(np.roll(texts, 1, 0)) > plain - 0.01).all()


def test_a_rename_keeps_the_old_name_unless_the_new_one_does_better(knowing):
    model = tailwise.train(DATA, **knowing)
    coded = model.edit(rename={"red": "sku"})
    assert coded.metrics["names"]["sku"]["text"] == "red"
    assert np.allclose(coded.predict_proba(TEST[0]), model.predict_proba(TEST[0]), atol=0.02)
    vague = tailwise.train((DATA[0], [label.replace("red", "thing") for label in DATA[1]]), **knowing)
    assert vague.edit(rename={"thing": "crimson"}).metrics["names"]["crimson"]["text"] == "crimson"


def test_a_model_its_copy_and_its_export_answer_alike_and_hold_no_tower(knowing, tmp_path):
    model = tailwise.train(DATA, tmp_path / "model", describe={"yellow": "yellow"}, **knowing)
    model.export(tmp_path / "model.onnx")
    images = np.concatenate([TEST[0], np.zeros((1, 8, 8, 3), np.uint8)])
    assert labels(model, images) == [*TEST[1], "unknown"]
    for place in ("model", "model.onnx", model.share(tmp_path / "copy")):
        assert labels(tailwise.load(tmp_path / place), images) == labels(model, images)
    for content in (*contents(tmp_path / "model").values(), (tmp_path / "model.onnx").read_bytes()):
        assert b"text_model" not in content and str(knowing["backbone"].parent).encode() not in content
    again = tailwise.train(DATA, tmp_path / "model", describe={"yellow": "yellow"}, resume=True, **knowing)
    assert_same_model(again, model)
    with pytest.raises(TailwiseError):
        tailwise.train(DATA, tmp_path / "model", describe={"yellow": "cyan"}, resume=True, **knowing)


def test_where_the_tower_is_gone_old_names_last_and_the_advice_works(knowing, tmp_path, monkeypatch, caplog):
    tailwise.train(DATA, tmp_path / "model", describe={"yellow": "yellow"}, **knowing)
    monkeypatch.setenv("TAILWISE_CACHE", str(tmp_path / "another machine"))
    monkeypatch.chdir(tmp_path)
    model = tailwise.load("model").extend(colours({"pink": 6}))
    assert "Going on without the names pink" in caplog.text and labels(model) == TEST[1]
    with pytest.raises(TailwiseError, match=r"Put that, or a link to it, at \./tower"):
        model.extend(describe={"cyan": "cyan"})
    shutil.copytree(knowing["backbone"], "tower")
    assert model.extend(describe={"cyan": "cyan"}).metrics["names"]["pink"]["trust"] > 0.9


def test_adapters_on_such_a_backbone_keep_the_names(knowing):
    model = tailwise.train(DATA, **knowing | {"recipe": "adapt", "epochs": 1})
    assert min(row["trust"] for row in model.metrics["names"].values()) > 0.9


def test_auto_starts_from_names_and_stops_where_they_are_enough(tower, monkeypatch):
    monkeypatch.setattr(words, "WITH_TEXT", str(tower))
    monkeypatch.setattr("tailwise.workflows.auto.choosing._NOTHING_TO_GAIN", 2)
    assert tailwise.train(DATA, **ON_CPU).settings["backbone"] == "./tower"
    choice = tailwise.train(colours({"red": 90, "green": 60, "blue": 30}), **ON_CPU).metrics["choice"]
    assert len(choice["trial"]) == 1 and "The names alone get 100" in choice["reasons"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"describe": {"": "a hat"}}, "is for no class"),
        ({"describe": {"red": " . "}}, "description of 'red' is empty"),
        ({"describe": "red"}, "with its class"),
        ({"describe": [("red", "crimson"), ("Red", "red")]}, "two descriptions"),
        ({"describe": {"grean": "green"}}, "Did you mean 'green'.*--new-class grean"),
        ({"describe": {"red": "red"}, "ignore_labels": ["red"]}, "also left out"),
        ({"describe": {"red": "red"}, "names": False}, "names=true"),
        ({"describe": {"red": "red"}, "memory": 0}, "--memory above 0"),
    ],
)
def test_a_description_that_cannot_work_is_refused_before_any_image_is_encoded(
    arguments, message, knowing, monkeypatch
):
    monkeypatch.setattr("tailwise.encoders.fixed.embedded", None)
    with pytest.raises(TailwiseError, match=message):
        tailwise.train(DATA, **arguments, **knowing)


def test_other_refusals(knowing, frozen):
    for settings in (frozen, QUICK):
        with pytest.raises(TailwiseError, match=r"without a text tower.*--backbone google/siglip2"):
            tailwise.train(DATA, describe={"red": "red"}, **settings)
        with pytest.raises(TailwiseError, match="without a text tower"):
            tailwise.train(DATA, **settings).find(TEST[0], text="red")
    model = tailwise.train(DATA, describe={"grean": "yellow"}, new_class="grean", **knowing)
    assert model.extend(describe={"Greet": "a greet thing"}).classes[-1] == "Greet"
    with pytest.raises(TailwiseError, match="nothing to learn"):
        model.extend()
    with pytest.raises(TailwiseError, match="grean have only their descriptions"):
        model.extend(DATA, names=False)


@pytest.mark.parametrize(
    "content",
    [
        'class,description\nT-Shirt,"short sleeves, no collar"\nHat,a cap\n',
        "\ufeffOur classes\r\n\r\nLabel;Text\r\nT-Shirt;short sleeves, no collar\r\n;\r\n Hat ;a  cap\r\n",
        "Description\tClass\nshort sleeves, no collar\tT-Shirt\na cap\tHat",
    ],
)
def test_a_table_of_descriptions_is_read_as_people_save_it(content, tmp_path):
    (tmp_path / "words.csv").write_text(content, encoding="utf-8", newline="")
    wanted = {"T-Shirt": "short sleeves, no collar", "Hat": "a cap"}
    frame = pd.DataFrame(wanted.items(), columns=["class", "description"])
    frame.to_excel(tmp_path / "words.xlsx", index=False)
    assert all(described((), table) == wanted for table in (tmp_path / "words.csv", tmp_path / "words.xlsx", frame))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Hat,a cap\nScarf,knitted\n", "needs the columns 'class' and 'description'"),
        ("class,description\nHat,\n", "line 2: The description of 'Hat' is empty"),
        ("class,description\nHat,a cap, or a beret\n", "Is a quote missing"),
        ("", "holds no descriptions"),
    ],
)
def test_a_table_that_is_unclear_is_refused(content, message, tmp_path):
    (tmp_path / "words.csv").write_text(content)
    with pytest.raises(TailwiseError, match=message):
        described((), tmp_path / "words.csv")


@pytest.mark.pages
def test_the_commands_and_the_report(cli, tower, tmp_path):
    photos, model = write_folders(tmp_path / "photos", *DATA), tmp_path / "model"
    pile = write_folders(tmp_path / "pile", *TEST)
    assert not cli("train", photos, "--backbone", tower, "--recipe", "frozen", "--out", tmp_path / "first").status
    assert not cli("extend", tmp_path / "first", "--describe", "<b>x", "yellow", "--out", model).status
    page = (model / "report.html").read_text(encoding="utf-8")
    assert "Learnt from words alone, and not validated: &lt;b&gt;x" in page and "<b>x" not in page
    assert json.loads(cli("info", model, "--json").out)["classes"][-1]["description"] == "yellow"
    rows = cli("find", tmp_path / "first", pile, "--text", "Yellow", "--limit", 10).out.splitlines()[1:]
    assert len(rows) == 10 and all("yellow" in row.partition(",")[0] for row in rows)
    assert "--describe takes two values" in cli("edit", model, "--describe", "red", "--out", tmp_path / "x").err


@given(st.integers(0, 2**32), st.integers(2, 8))
def test_the_layer_gives_the_logits_whose_weights_were_fitted_and_those_are_the_minimum(seed, classes):
    rng = np.random.default_rng(seed)
    counts, means = np.append(rng.integers(1, 30, classes), 0), rng.normal(size=(classes + 1, 32))
    given = names.Words(np.arange(classes + 1), np.arange(classes + 1), means + rng.normal(size=means.shape))
    prior = names.Prior.of(given, means * counts[:, None], counts, 60)
    truth = rng.integers(classes + 1, size=40)
    embeddings, logits = means[truth] + 4 * rng.normal(size=(40, 32)), rng.normal(size=(40, classes + 1))
    terms = prior.terms(embeddings, 0.7 * logits)
    weights = names.weights(prior.usual, [names.Evidence(terms, truth, np.ones(40))])
    blended = prior.layer(weights, 0.7)(torch.tensor(embeddings).float(), torch.tensor(logits).float())
    assert np.allclose(blended * 0.7 * weights[0], terms @ weights, atol=1e-3)

    found = torch.tensor(weights, requires_grad=True)
    steps = (found - torch.tensor(prior.usual)) / torch.tensor(names._DOUBT)
    (F.cross_entropy(torch.tensor(terms) @ found, torch.tensor(truth), reduction="sum") + steps @ steps / 2).backward()
    assert found.grad[4:].abs().max() < 0.2  # those that have no bounds
