"""What tests/test_ranks.py runs under torchrun, and again in one process to compare."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
from torch import nn

import tailwise
from tailwise import report
from tailwise.common import ranks
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.step import Step
from tailwise.methods import METHODS
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.backbones.resnet32 import ResNet32
from tailwise.workflows import train as workflow
from tests.helpers import LEARNERS, ON_CPU, QUICK, colours, weights

OLD, NEW = colours({"red": 18, "green": 8, "blue": 2}), colours({"yellow": 10, "cyan": 4})
# Those that sum over the batch in more than a plain mean.
EXACT = ["gradient-reweighting", "ce-drw", "eqlv2", "lucir", "mafdrc"]


class Small(ResNet32):
    """One convolution, so that all methods run in seconds."""

    def __init__(self, **variant):
        nn.Module.__init__(self)
        self.stem, self.end = nn.Identity(), nn.Identity()
        self.stages = nn.Sequential(nn.Sequential(nn.Conv2d(3, self.width, 3), nn.BatchNorm2d(self.width), nn.Tanh()))


def two_phases(method, **settings):
    """All that the ranks must agree on."""
    objectives, agree = [], Step.agree

    def agree_and_note(step):
        agree(step)
        objectives.extend(value.flatten().double() for value in step.objective.state_dict().values())

    with mock.patch.object(Step, "agree", agree_and_note), mock.patch("tailwise.networks.body.ResNet32", Small):
        model = tailwise.train(OLD, method=method, memory=2, **QUICK | settings).extend(NEW, method=method, **ON_CPU)
    return {
        "weights": weights(model),
        "objectives": torch.cat([torch.zeros(1), *objectives]),
        "memory": torch.from_numpy(model._trained.catalogue.samples.memory.values()),
        "levels": torch.tensor(list(model.levels.values())),
        "losses": torch.tensor([record["loss"] for record in model.history]),
    }


def without_chance_or_batch_norm():
    """So that the whole batch is all that matters, however it is dealt."""
    with mock.patch.object(nn.BatchNorm2d, "forward", lambda norm, maps: maps * norm.weight[:, None, None]):
        return {method: two_phases(method, crop="none", skip_operations="mirror") for method in EXACT}


def with_everything(names):
    settings = {"augment": "curriculum", "levels": 1, "probe_size": 1, "batch_size": 9}
    return {name: two_phases(name, mix="cmo" if METHODS[name].mixes else "none", **settings) for name in names}


def stream(out, die_after=None):
    save, saved = Checkpoint.save, []

    def save_or_die(*arguments):
        if len(saved) == die_after and ranks.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        saved.append(save(*arguments))

    settings = QUICK | {"method": "gradient-reweighting", "augment": "curriculum", "epochs": 3, "memory": 2}
    data = colours({"red": 18, "green": 8, "blue": 2, "yellow": 10})
    with mock.patch.object(Checkpoint, "save", save_or_die):
        tailwise.stream(data, out, tasks=2, test=data, keep_copies=True, resume=True, **settings)


def first_launch(folder, backbone):
    results = {"exact": without_chance_or_batch_norm(), "everything": with_everything(["gradient-reweighting"])}
    results["pretrained"] = weights(tailwise.train(OLD, recipe="finetune", backbone=backbone, epochs=2, **ON_CPU))
    with mock.patch.object(Pretrained, "forward", autospec=True, side_effect=Pretrained.forward) as forward:
        tailwise.train(OLD, recipe="frozen", backbone=backbone, epochs=2, **ON_CPU)
    results["encoded"] = sum(len(call.args[1]) for call in forward.call_args_list if call.args[1].any())
    with contextlib.suppress(tailwise.TailwiseError), ranks.in_turn():  # which must leave the ranks in step
        raise tailwise.TailwiseError("refused")
    adapted = tailwise.train(OLD, folder / "adapted", recipe="adapt", backbone=backbone, epochs=2, **ON_CPU)
    results["adapted"] = weights(adapted), safetensors.torch.load(adapted._trained.encoder.adapters)
    torch.save(results, folder / f"rank-{ranks.rank()}.pt")
    stream(folder / "unbroken")
    stream(folder / "killed", die_after=4)


def second_launch(folder):
    stream(folder / "killed")
    with mock.patch.object(workflow, "train", wraps=workflow.train) as train:
        tailwise.study("curriculum-ablations", OLD, folder / "study", test=OLD, only="CE,BS", **QUICK)
    (folder / f"dealt-{ranks.rank()}").write_text("\n".join(call.args[3].path.name for call in train.call_args_list))


def every_method(folder):
    torch.save(with_everything(LEARNERS), folder / f"rank-{ranks.rank()}.pt")


if __name__ == "__main__":
    report.write = lambda folder: None
    _, job, folder, *arguments = sys.argv
    globals()[job](Path(folder), *arguments)
