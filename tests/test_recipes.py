import pytest

from tailwise import TailwiseError
from tailwise.workflows.steps import resolving


@pytest.mark.parametrize(
    ("recipe", "given", "setting", "value"),
    [
        ("finetune", {}, "learning_rate", 0.1),
        ("finetune", {"backbone": "resnet18.a1_in1k"}, "learning_rate", 0.1),
        ("finetune", {"backbone": "microsoft/resnet-50"}, "learning_rate", 0.02),
        ("finetune", {"learning_rate": 0.05}, "learning_rate", 0.05),
        ("cifar-lt", {"backbone": "microsoft/resnet-50"}, "learning_rate", 0.1),
        ("frozen", {}, "weight_decay", 0.005),
        ("frozen", {"backbone": "downloads/DINOv2-base/"}, "weight_decay", 0.005),
        ("frozen", {"backbone": "facebook/dinov2-small"}, "weight_decay", 0.002),
    ],
)
def test_only_the_backbone_that_a_value_was_measured_on_gets_it(recipe, given, setting, value):
    assert getattr(resolving.for_training(recipe, given).settings, setting) == value


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("", 0.1),
        ("learning_rate = 0.3", 0.3),
        ('backbone = "resnet50"', 0.02),
        ('backbone = "resnet50"\nlearning_rate = 0.3\n[For-Backbone.resnet50]\nLearning-Rate = 0.4', 0.4),
        ("[for_backbone.resnet50]\nlearning_rate = 0.4", 0.1),
    ],
)
def test_a_recipe_beats_its_base_and_its_backbones_table_beats_both(text, rate, tmp_path):
    (tmp_path / "mine.toml").write_text(f'base = "finetune"\n{text}')
    assert resolving.for_training(tmp_path / "mine.toml", {}).settings.learning_rate == rate


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('for_backbone = "resnet50"', "above that backbone's settings"),
        ("[for_backbone]\nlearning_rate = 0.4", "above that backbone's settings"),
        ("[for_backbone.resnet18.a1_in1k]\nlearning_rate = 0.4", "needs quotes"),
    ],
)
def test_a_misshapen_table_is_named(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(TailwiseError, match=message):
        resolving.for_training(tmp_path / "mine.toml", {})


@pytest.mark.parametrize(
    ("paper", "departures"),
    [
        ("cifar-lt", {"method", "augment", "cutout", "batch_size", "learning_rate", "rate_drop"}),
        ("cifar-incremental", {"crop", "validation", "augment", "cutout", "schedule"}),
    ],
)
def test_a_best_recipe_keeps_its_papers_network_epochs_and_memory_and_the_paper_has_no_extras(paper, departures):
    best, faithful = (resolving.for_training(name, {}).settings for name in (f"{paper}-best", paper))
    assert {name for name, value in best if value != getattr(faithful, name)} == departures
    assert (faithful.augment, faithful.cutout, faithful.schedule) == ("none", False, "steps")
