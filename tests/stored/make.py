"""Store examples of the current format for tests/test_compatibility.py: `python -m tests.stored.make`.

Run it once for each new format. Never replace the archive of a format that has been released.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import torch

import tailwise
from tailwise.engine.checkpoint import Checkpoint
from tailwise.store.manifest import FORMAT
from tests.helpers import ON_CPU, QUICK, colours, interrupted, write_backbones

DATA, NEW, TEST = colours({"red": 6, "green": 3}), colours({"blue": 3}), colours({"red": 1, "blue": 1}, seed=1)
UNFINISHED = QUICK | {"method": "gradient-reweighting", "augment": "curriculum"}


def make_compressible(state):
    """Repeat a few values through each large tensor, so that the archive is small."""
    for value in state.values():
        if value.numel() > 512:
            value.copy_(value.flatten()[torch.arange(value.numel()) % 13].view(value.shape))


def store_studies(out, scratch):
    """One of single runs and one of streams, with their records but no tensors. Returns each one's score."""
    scores, data = {}, colours({"red": 8, "green": 6, "blue": 4, "pink": 2})
    for measure, row in {"accuracy": "method = ['ce']", "average_accuracy": "tasks = [2]"}.items():
        (grid := scratch / f"{measure}.toml").write_text(f"tables = ['{measure}']\nplots = []\n[rows]\n{row}")
        scores[measure] = tailwise.study(grid, data, out, test=data, **QUICK)["results"][0]["mean"]
    for path in [*out.rglob("*.safetensors"), *out.rglob("*.html"), *out.rglob("tables.*")]:
        path.unlink()
    return scores


def main():
    with tempfile.TemporaryDirectory() as scratch, mock.patch("tailwise.report.write"):
        os.environ["TAILWISE_CACHE"] = f"{scratch}/cache"
        root, backbones = Path(scratch) / "examples", write_backbones(Path(scratch))
        frozen = ON_CPU | {"recipe": "frozen", "backbone": backbones["transformers"], "epochs": 2}
        examples = {name: QUICK | {"method": name} for name in ("ride", "mafdrc", "podnet", "balpoe")}
        examples["resnet32-conv"] = QUICK | {"recipe": "cifar-incremental", "method": "replay", "rebalance": "lws"}
        examples["timm"] = ON_CPU | {"recipe": "finetune", "backbone": backbones["timm"], "epochs": 1}
        examples |= {name: frozen | {"method": name} for name in ("ce", "icarl", "il2m", "lucir")}
        examples |= {name: frozen | {"method": name, "epochs": 40} for name in ("ncm", "ridge")}
        examples["adapt"] = frozen | {"recipe": "adapt"}
        expected = {}
        for name, settings in examples.items():
            model = tailwise.train(DATA, **settings).extend(NEW, test=TEST, **ON_CPU)
            make_compressible(model._trained.network.state_dict())
            model.save(root / name)
            expected[name] = [dict(prediction.top) for prediction in model.predict(TEST[0], top_k=3)]
        (root / "expected.json").write_text(json.dumps(expected))
        (root / "scores.json").write_text(json.dumps(store_studies(root / "studies", Path(scratch))))

        with interrupted(after=1):
            tailwise.train(DATA, root / "unfinished", **UNFINISHED)
        checkpoint = Checkpoint.read(root / "unfinished" / "checkpoint.safetensors")
        make_compressible(checkpoint.tensors)
        checkpoint.save(0, checkpoint.state(0), checkpoint.history.pop())
        shutil.make_archive(str(Path(__file__).with_name(f"format-{FORMAT}")), "xztar", root)


if __name__ == "__main__":
    main()
