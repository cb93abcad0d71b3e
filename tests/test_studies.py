import csv
import json
import re
import shutil
import statistics
from unittest import mock

import numpy as np
import pytest
from markdown_it import MarkdownIt

import tailwise
from tailwise import TailwiseError
from tailwise.engine.checkpoint import Checkpoint
from tailwise.studies import definition, estimate, runs
from tailwise.studies.records import StudyRecord
from tailwise.studies.results import page, plots
from tailwise.studies.results.grid import Grid
from tailwise.workflows.steps import resolving
from tests.helpers import ON_CPU, QUICK, assert_same_model, colours, contents, examples, interrupted
from tests.on_ranks import Small

SETTINGS = "[settings]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in QUICK.items())
TWO = '[rows]\nplain = { method = "ce" }\nbalanced = { method = "balanced-softmax", versus = "plain" }\n'


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """A tiny network."""
    monkeypatch.setattr("tailwise.networks.body.ResNet32", Small)


@pytest.fixture
def study(tmp_path, photos):
    def run(grid=TWO, head="plots = []", name="mine", data=photos, **arguments):
        (tmp_path / f"{name}.toml").write_text(f"{head}\n{SETTINGS}{grid}", encoding="utf-8")
        return tailwise.study(tmp_path / f"{name}.toml", data, tmp_path / "out", **arguments)

    return run


def trained(outcome, row, seed=0):
    cell = next(cell for cell in StudyRecord.read(outcome["folder"]).cells if cell.row == row)
    return tailwise.load(outcome["folder"].parent / "runs" / cell.runs[seed])


def test_tables_hold_the_mean_spread_and_gain_of_the_same_runs_made_by_hand(study, photos):
    published = '[published]\nsource = "A paper."\naccuracy = { plain = 38.49 }\n'
    outcome = study(TWO + published, 'tables = ["accuracy", "gain", "weight_norm_spread"]\nplots = []', seeds=3)
    plain, balanced = (
        [tailwise.train(photos, method=method, seed=seed, **QUICK).metrics for seed in range(3)]
        for method in ("ce", "balanced-softmax")
    )
    accuracies = [metrics["test"]["accuracy"] for metrics in plain]
    expected = {
        ("accuracy", "plain"): accuracies,
        ("gain", "balanced"): [m["test"]["accuracy"] - other for m, other in zip(balanced, accuracies, strict=True)],
        ("weight_norm_spread", "plain"): [np.std(list(metrics["weight_norms"].values())) for metrics in plain],
    }
    with (outcome["folder"] / "tables.csv").open() as file:
        rows = {(row["measure"], row["row"]): row for row in csv.DictReader(file)}
    for key, values in expected.items():
        assert [float(rows[key][name]) for name in ("mean", "spread")] == pytest.approx(
            [np.mean(values), np.std(values, ddof=1)]
        )
    assert ("gain", "plain") not in rows and len(outcome["results"]) == len(rows)
    shown = f"{100 * statistics.mean(accuracies):.2f} ± {100 * statistics.stdev(accuracies):.2f}"
    assert f"| plain | {shown} | *38.49* | – |" in (outcome["folder"] / "tables.md").read_text(encoding="utf-8")
    assert r"& \textit{38.49} &" in (outcome["folder"] / "tables.tex").read_text(encoding="utf-8")


def test_a_plot_leaves_out_runs_whose_records_lack_its_figure(study):
    folder = study()["folder"]

    def drop_norms(cell):
        path = folder.parent / "runs" / cell.runs[0] / "metrics.json"
        metrics = json.loads(path.read_bytes())
        del metrics["weight_norms"]
        path.write_text(json.dumps(metrics), encoding="utf-8")
        return plots.weight_norms(Grid(folder))

    plain, balanced = StudyRecord.read(folder).cells
    assert [text.get_text() for text in drop_norms(plain).legends[0].get_texts()] == ["balanced"]
    assert drop_norms(balanced) is None


def test_the_gain_of_a_stream_is_in_average_accuracy(study):
    grid = 'tasks = 1\nbase = 2\n[rows]\nidle = { learning_rate = 1e-9 }\nbusy = { versus = "idle", epochs = 9 }'
    results = study(grid, 'tables = ["average_accuracy", "gain"]\nplots = []')["results"]
    idle, busy, gain = (result["mean"] for result in results)
    assert gain == pytest.approx(busy - idle) and gain != 0


def test_runs_are_shared_by_what_they_resolve_to_and_by_the_content_of_their_data(study, photos, tmp_path):
    study()
    before, moved = contents(tmp_path / "out/runs"), shutil.copytree(photos, tmp_path / "moved")
    study('[columns]\nMethod = ["CE"]\nother = { momentum = 0.9 }', name="other", data=moved)
    assert contents(tmp_path / "out/runs") == before
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("<h2") == 2

    shutil.copy(moved / "test/red/000.png", moved / "train/red/000.png")
    assert all(run["seconds"] for run in study(data=moved, dry_run=True)["runs"])
    assert not any(run["seconds"] for run in study(dry_run=True)["runs"])


def test_a_broken_run_resumes_and_a_failure_spares_the_rest(study, photos, tmp_path):
    grid = "[rows]\nwild = { learning_rate = 1e30 }\ntame = {}"
    with interrupted(after=1):
        study(grid, only="tame")
    with interrupted(after=1):  # enough to finish only if the first epoch is kept
        study(grid, only="tame")
        raise KeyboardInterrupt
    assert not any((tmp_path / "out/runs").glob("*/checkpoint*"))
    with pytest.raises(TailwiseError, match=r"1 of 3 runs failed.*wild, seed 0"):
        study(grid + "\nlast = { epochs = 1 }")
    text = (tmp_path / "out/mine/tables.md").read_text(encoding="utf-8")
    assert "Failed: wild." in text and "| last |" in text and "2 of 3 runs" in text
    assert_same_model(trained({"folder": tmp_path / "out/mine"}, "tame"), tailwise.train(photos, **QUICK))


def test_short_and_changed_runs_say_so_in_every_table(study):
    outcome = study("[rows]\nlong = { epochs = 30 }", scale=0.1, batch_size=8)
    assert [trained(outcome, "long").settings[name] for name in ("epochs", "batch_size")] == [3, 8]
    for path in ("tables.md", "tables.tex", "../report.html"):
        assert re.search(r"Short runs.* 0\.1\b.*size=8", (outcome["folder"] / path).read_text(encoding="utf-8"), re.S)
    assert outcome["folder"].name == "mine-x0.1" and outcome["results"][0]["scale"] == 0.1


def test_levels_come_from_another_run_or_from_the_size_of_a_class(study):
    grid = """[rows]
        again = { levels_of = "first" }
        first = { augment = "curriculum", probe_threshold = 0.01, levels = { red = 7 } }
        groups = { group_levels = [9, 5, 2] }"""
    study(grid, only="again")
    outcome = study(grid)
    final = trained(outcome, "first").levels
    assert len(set(final.values())) > 1
    assert [epoch["levels"] for epoch in trained(outcome, "again").history] == [list(final.values())] * 2
    assert trained(outcome, "groups").levels == {"red": 5, "green": 2, "blue": 2}


@pytest.mark.parametrize(
    ("only", "count"),
    [("ce", 3), ("RIDE,bcl", 6), (["Imbalance = 10", "CE-DRW"], 1), ("m2m", 3), ("mix=cmo", 9), ("remix", 3)],
)
def test_filters(only, count, photos):
    by_cell = runs.of_study(definition.read("curriculum"), runs.Data(photos, None), 1, 1, ON_CPU)
    assert len(runs.selected(by_cell, [only] if isinstance(only, str) else only)) == count


def test_a_dry_run_writes_nothing_and_its_work_follows_the_images_and_epochs(cli, photos, tmp_path):
    flags = ["--set=image_size=8", "--only=alone", "--device=cpu", "--dry-run"]
    listed = cli("study", "curriculum-claim", "--data", photos, "--out", tmp_path / "out", *flags)
    assert "1 of 1 runs are left" in listed.out and not (tmp_path / "out").exists()

    def work(**settings):
        data = runs.Data(colours({"red": 40, "green": 30, "blue": 20, "cyan": 10}), colours({"red": 3}))
        settings |= ON_CPU | {"imbalance": None, "evaluate_every": 0}
        return estimate.work(*runs.of_study(definition.read("curriculum-claim"), data, 1, 1, settings)["alone", ""])

    assert work(epochs=7) == pytest.approx(700, abs=2)
    assert work(epochs=7, tasks=2, order="ordered", method="replay", memory=5) == pytest.approx(770, abs=2)


@pytest.mark.parametrize(
    ("head", "grid", "arguments", "message"),
    [
        ("", '[rows]\nfine = {}\nbad = { method = "focl" }', {}, "For bad: .*'focal'"),
        ("", "[rows]\nfine = {}\nbad = { classes = 9 }", {}, "For bad, seed 0: Cannot keep 9"),
        ("", "[rows]\na = { tasks = 7 }", {}, "Cannot make 7 tasks"),
        ("", TWO, {"hours": 0}, "hours"),
        ("", '[rows]\na = { order = "ordered" }', {}, "need `tasks`"),
        ("", '[rows]\na = { versus = "plane" }\nplain = {}', {}, "Did you mean 'plain'"),
        ("", '[rows]\na = { levels_of = "a" }', {}, "its own levels"),
        ("", '[rows]\na = { levels_of = "b" }\nb = {}', {}, "has the curriculum"),
        ("", '[rows]\nmethod = "ce"', {}, "list of values"),
        ("", "[rows]\na = { group_levels = [1, 2] }", {}, "group_levels"),
        ("", "[row]\na = {}", {}, "Did you mean 'rows'"),
        ("", "[rows\n", {}, "not TOML"),
        ("", TWO + "[published.accuracy]\nplain = 1", {}, "need a `source`"),
        ("", TWO + '[published]\nsource = "x"\naccuracy = { plain = [1, 2] }', {}, "one a column"),
        ('tables = ["forgetting"]', TWO, {}, "table for single runs"),
        ('base = "polices"', "", {}, "Did you mean 'policies'"),
        ("", TWO, {"only": "balancde"}, "Did you mean 'balanced'"),
        ("", TWO, {"only": ["plain", "balanced"]}, "with a comma"),
        ("", TWO, {"seeds": 0}, "seeds"),
        ("", TWO, {"seeds": 10**9}, "limit is 10,000"),
        ("", TWO, {"scale": 0}, "scale"),
        ("", TWO, {"data": colours({"red": 3, "blue": 3})}, "needs images to score"),
    ],
)
def test_a_bad_study_is_refused_before_any_training(head, grid, arguments, message, study, tmp_path):
    with pytest.raises(TailwiseError, match=message):
        study(grid, head, **arguments)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_things_and_a_damaged_or_newer_record_are_refused(study, saved, photos):
    with pytest.raises(TailwiseError, match="holds no study"):
        tailwise.study("operations", photos, saved)
    record = study("")["folder"] / "study.json"
    for text, message in [("{", "damaged"), ('{"title": 1}', "damaged"), ('{"format": 2}', "Upgrade")]:
        record.write_text(text)
        with pytest.raises(TailwiseError, match=message):
            page.write(record.parent)


def test_the_study_in_the_docs_runs_from_the_command_line(cli, photos, frozen, tmp_path):
    (tmp_path / "heads.toml").write_text(*examples("studies.md", "toml"), encoding="utf-8")
    flags = [f"--set={name}={value}" for name, value in frozen.items()]
    result = cli("study", tmp_path / "heads.toml", "--data", photos, "--out", tmp_path / "out", *flags)
    assert result.status == 0 and re.search(r"\| plain \| [\d.]+ \| \*70.10\* \| [\d.]+ \|\n", result.out)
    assert str(tmp_path.parent) not in (tmp_path / "out/heads/study.json").read_text(encoding="utf-8")


def test_names_stay_text_in_every_output(study):
    name = r"=<script>$\frac$ | *a* _b_ & 50%"
    folder = study(f"[rows]\n'{name}' = {{}}", f"title = '{name}'")["folder"]
    texts = {path.name: path.read_text(encoding="utf-8") for path in [*folder.iterdir(), folder.parent / "report.html"]}
    assert not any("<script>" in texts[file] for file in ("report.html", "balanced_accuracy.svg"))
    cell = "<td>=&lt;script&gt;$\\frac$ | *a* _b_ &amp; 50%</td>"
    assert cell in MarkdownIt("commonmark").enable("table").render(texts["tables.md"])
    assert f",'{name}," in texts["tables.csv"]
    assert r"\$\textbackslash{}frac\$ \textbar{} {*}a{*} \_b\_ \& 50\%" in texts["tables.tex"]


@pytest.mark.parametrize("name", definition.names())
def test_every_shipped_study_has_valid_settings(name):
    lengths = (20, 200) if name == "search-foster" else (40, 60, 90, 100, 160, 200, 400)
    for cell in definition.read(name).cells.values():
        own = {
            key: value for key, value in cell.settings.items() if key not in ("tasks", "base", "order", "group_levels")
        }
        assert resolving.for_training(own.pop("recipe"), own).settings.epochs in lengths


@pytest.mark.slow
@pytest.mark.parametrize("name", definition.names())
def test_every_shipped_study_runs_to_its_tables_and_plots(name, backbones, tmp_path_factory):
    data = colours({"red": 130, "green": 40, "blue": 8, "yellow": 30, "cyan": 12, "pink": 6})
    test, out = colours(dict.fromkeys(sorted(set(data[1])), 4), seed=1), tmp_path_factory.getbasetemp() / "shipped"
    grid, tiny = definition.read(name), ON_CPU | {"image_size": 8, "epochs": 2, "learning_rate": 0.01, "jobs": 1}
    if name == "reproduction":  # whose streams have ten tasks, beside single runs
        images = np.random.default_rng(0).integers(0, 256, (20 * 110, 8, 8, 3), dtype=np.uint8)
        data, test = (images, np.arange(2200) % 20), (images[:40] // 2, np.arange(40) % 20)
    elif any("tasks" in cell.settings for cell in grid.cells.values()):
        tiny |= {"tasks": 2, "base": 0, "classes": 6, "backbone": "resnet32-conv", "imbalance": 10}
    if name.startswith("search"):
        tiny |= {"reserve": 2, "classes": 6}
    if name == "adapting":
        tiny |= {"backbone": backbones["transformers"]}
    with mock.patch("tailwise.studies.records.folders", lambda root: [root / name]):  # draw each only once
        outcome = tailwise.study(name, data, out, test=test, **tiny)
    assert {path.stem for path in outcome["folder"].glob("*.svg")} == set(grid.plots)
    assert {(result["row"], result["column"]) for result in outcome["results"] if result["seeds"]} == set(grid.cells)


def test_a_study_stops_at_its_time_limit_and_goes_on(study, monkeypatch, tmp_path):
    now = iter([0, 0, 0, 1e12])  # the first run's start, its stage's, and its first and second epochs
    with monkeypatch.context() as patch:
        patch.setattr("tailwise.common.deadline.time", mock.Mock(time=lambda: next(now, 1e12)))
        stopped = study(hours=1, epochs=4)
    (begun,) = (tmp_path / "out/runs").iterdir()
    assert len(stopped["unfinished"]) == 2 and len(Checkpoint.read(begun / "checkpoint.safetensors").history) == 2
    assert not study(epochs=4)["unfinished"] and len(tailwise.load(begun).history) == 4


def test_a_stream_of_single_epochs_stops_at_the_time_limit_too(study, monkeypatch, tmp_path):
    grid = '[rows]\nstream = { method = "replay", base = 2, tasks = 1 }\n'
    now = iter([0, 0])  # the run's start, and its first phase's
    with monkeypatch.context() as patch:
        patch.setattr("tailwise.common.deadline.time", mock.Mock(time=lambda: next(now, 1e12)))
        assert study(grid, head="plots = []", hours=1, epochs=1)["unfinished"]
    assert [path.parent.name for path in (tmp_path / "out/runs").glob("*/*/metrics.json")] == ["phase-01"]
    assert not study(grid, head="plots = []", epochs=1)["unfinished"]


def test_runs_and_streams_go_side_by_side_and_leave_only_records(study, tmp_path, monkeypatch):
    monkeypatch.undo()  # the other processes have the real network
    monkeypatch.setenv("TAILWISE_CACHE", str(tmp_path / "cache"))
    grid = '[rows]\nonce = { method = "ce" }\nstream = { method = "replay", base = 2, tasks = 1 }\n'
    together = study(grid, head="plots = []\njobs = 2\nkeep_models = false")["results"]
    assert {path.name for path in (tmp_path / "out/runs").rglob("*.*")} == {"metrics.json", "history.jsonl"}
    assert {(row["row"], row["measure"]) for row in together} >= {("once", "accuracy"), ("stream", "average_accuracy")}
    shutil.rmtree(tmp_path / "out")
    assert study(grid, jobs=1)["results"] == together
