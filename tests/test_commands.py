import csv
import io
import json
import subprocess
import sys

import pytest

import tailwise
from tests.helpers import QUICK, QUICK_FLAGS, colours, interrupted, weights, write_folders


def test_train_extend_evaluate_predict(cli, photos, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    trained = cli("train", photos, "--out", first, *QUICK_FLAGS, "--method=CE_DRW", "--cutout", "--set=drw-beta=0.9")
    assert trained.status == 0
    assert "epoch 2/2" in trained.err
    assert "last epoch" in trained.out
    metrics = json.loads((first / "metrics.json").read_text())
    assert {"method": "ce-drw", "cutout": True, "drw_beta": 0.9}.items() <= metrics["settings"].items()
    scores = json.loads(cli("evaluate", first, photos, "--json", "--device=cpu", "--precision=float32").out)
    assert scores == metrics["test"]
    assert {"accuracy", "balanced_accuracy", "macro_f1", "groups", "classes"} <= scores.keys()

    new = write_folders(tmp_path / "new", *colours({"pink": 4}))
    assert "old classes" in cli("extend", first, new, "--out", second, "--test", photos).out
    rows = list(csv.DictReader(io.StringIO(cli("predict", second, new, "--top-k=2").out)))
    assert list(rows[0]) == ["path", "label", "confidence", "error", "label_2", "confidence_2"]
    assert [row["label"] for row in rows] == [p.label for p in tailwise.load(second).predict(new)]


def test_stream(cli, photos, tmp_path):
    result = cli("stream", photos, "--out", tmp_path / "out", "--base=2", "--tasks=1", "--order=ordered", *QUICK_FLAGS)
    assert "average accuracy" in result.out
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert [phase["classes"] for phase in metrics["phases"]] == [["red", "green"], ["blue"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train {tmp}/nowhere", "no file or folder"),
        ("train {photos}/train/red", "no class folders"),
        ("train {photos} --classes=1", "only one class"),
        ("train {photos} --method=ldam-dwr", "Did you mean 'ldam-drw'"),
        ("train {photos} --recipe=cifar-tl", "Did you mean 'cifar-lt'"),
        ("train {photos} --set=momentun=0.5", "Did you mean 'momentum'"),
        ("train {photos} --set=skip_operations=invret", "Did you mean 'invert'"),
        ("train {photos} --set=gamma=2", "belongs to gradient-reweighting"),
        ("train {photos} --set=momentum", "KEY=VALUE"),
        ("train {photos} --set=out=x", "Give out once"),
        ("train {photos} --set=tasks=2", "Unknown setting"),
        ("train {photos} --set=optimiser=adamv", "Did you mean 'adam"),
        ("train {photos} --set=optimiser=lbfgs", "cannot be used so"),
        ("train {photos} --set=optimiser=adam --set=nesterov=true", "cannot be used so"),
        ("train {photos} --epochs=0", "epochs=0"),
        ("train {photos} --imbalance=nan", "imbalance"),
        ("train {photos} --device=tpu", "no device 'tpu'"),
        ("train {photos} --memory=2 --memory-budget=9", "not both"),
        ("train {photos} --memory-budget=2", "budget of 2"),
        ("stream {photos} --tasks=4", "4 tasks from 3 classes"),
        ("stream {photos} --tasks=1 --order=orderd", "Did you mean 'ordered'"),
        ("extend {tmp} {photos}", "not a model"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(arguments, message, cli, photos, tmp_path):
    command, *rest = arguments.format(photos=photos, tmp=tmp_path).split()
    result = cli(command, *QUICK_FLAGS, *rest, "--out", tmp_path / "out")
    (error,) = (line for line in result.err.splitlines() if not line.startswith("Read "))
    assert (result.status, result.out) == (1, "")
    assert message in error
    assert not (tmp_path / "out").exists()


def test_ctrl_c_says_how_to_go_on(cli, photos, tmp_path):
    with interrupted(after=1):
        result = cli("train", photos, "--out", tmp_path / "out", *QUICK_FLAGS)
        raise KeyboardInterrupt  # the command has dealt with the real one
    assert result.status == 130
    assert "--resume" in result.err


@pytest.mark.parametrize("counts", [{"red": 1, "green": 1}, {"red": 16, "green": 1}])
@pytest.mark.parametrize("method", ["balanced-softmax", "ldam-drw", "gradient-reweighting"])
def test_two_classes_one_image_and_a_last_batch_of_one_all_train(counts, method):
    model = tailwise.train(colours(counts), method=method, augment="curriculum", **QUICK)
    assert model.counts == counts
    assert weights(model).isfinite().all()


def test_a_recipe_file_lies_beneath_the_flags(photos, tmp_path):
    (tmp_path / "mine.toml").write_text('base = "cifar-lt-cb"\nEpochs = 7\nmomentum = 0.5\n')
    settings = tailwise.train(photos, **QUICK | {"recipe": tmp_path / "mine.toml"}).settings
    assert (settings["rate_drop"], settings["momentum"], settings["epochs"]) == (0.1, 0.5, 2)


def test_predict_goes_on_past_a_bad_file_and_writes_no_formula(cli, tmp_path):
    images, labels = colours({"red": 2, "green": 2})
    tailwise.train((images, [f"=cmd|{label}" for label in labels]), tmp_path / "model", **QUICK)
    write_folders(tmp_path / "images", images, labels)
    assert (
        cli(
            "predict", tmp_path / "model", tmp_path / "gone.png", tmp_path / "images", "--out", tmp_path / "a.csv"
        ).status
        == 0
    )
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [bool(row["error"]) for row in rows] == [True, False, False, False, False]
    assert all(row["label"].startswith("'=cmd|") for row in rows[1:])


def test_labels_that_the_model_lacks_are_reported_and_not_scored(saved):
    scores = tailwise.load(saved).evaluate(colours({"red": 3, "pink": 2}, seed=2))
    assert (scores["accuracy"], scores["unknown_labels"]) == (1, {"pink": 2})


def test_list(cli):
    choices = json.loads(cli("list", "--json").out)
    assert {"methods", "augmentations", "recipes", "studies"} <= choices.keys()
    assert all(name in cli("list").out for name in choices["methods"] + choices["recipes"])


def test_help_does_not_wait_for_pytorch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tailwise", "--help"], capture_output=True, text=True
    )
    assert "predict" in result.stdout
    assert "torch" not in result.stderr


@pytest.mark.parametrize("library", ["transformers", "timm", None])
def test_predicting_imports_nothing_that_only_training_needs(library, backbones, photos, saved, tmp_path):
    folder = tmp_path / "model" if library else saved
    if library:
        tailwise.train(photos, folder, backbone=backbones[library], epochs=1)
    code = "import sys, tailwise; assert tailwise.load(sys.argv[1]).predict(sys.argv[2])[0].label; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code, folder, photos], text=True).split()
    unwanted = {"tailwise.methods", "tailwise.report", "matplotlib", "sklearn", "pyarrow"} & set(imported)
    if unwanted and library == "transformers":  # whose older versions import scikit-learn themselves
        code = "import sys, transformers; transformers.Dinov2Model; print(*sys.modules)"
        unwanted -= set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not unwanted


def test_the_demo_trains_extends_and_predicts(cli, tmp_path, monkeypatch):
    from tailwise.cli import tour as demo

    for settings in (demo._SETTINGS, demo._EXTENDING):
        monkeypatch.setitem(settings, "epochs", 1)
    result = cli("demo", "--out", tmp_path / "demo")
    model = tailwise.load(tmp_path / "demo" / "model")
    assert f"{model.metrics['test']['groups']['few']:.1%}" in result.out
    assert tailwise.load(tmp_path / "demo" / "extended").classes == list("0123456789")
