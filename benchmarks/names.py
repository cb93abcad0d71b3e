"""What names, `find --unfamiliar` and `count` achieve on a table of photos. Each part prints lines of JSON.

The test images are only ever scored. `find` and `count` are given their embeddings from the cache, which are those that
they would compute, since each draw would otherwise encode them again.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import tailwise
from benchmarks.trust import table
from tailwise.common.process import tune_process
from tailwise.data.images.decode import Block
from tailwise.data.listing import Files, Listing
from tailwise.encoders.words import WITH_TEXT
from tailwise.workflows import predict

EXACT = {"precision": "float32"}
FROZEN = EXACT | {"recipe": "frozen", "backbone": WITH_TEXT}


def cut(train: pd.DataFrame, size: int | None, draw: int) -> tuple[pd.DataFrame, list[str]]:
    """A third of the classes keep so many photos."""
    classes = sorted(set(train.label))
    chosen = np.random.default_rng(draw).permutation(classes)[: round(len(classes) / 3)].tolist()
    mixed = train.sample(frac=1, random_state=draw)
    return mixed[
        ~mixed.label.isin(chosen) | (mixed.groupby("label").cumcount() < (len(train) if size is None else size))
    ], chosen


def scored(model: tailwise.Model, chosen: list[str]) -> dict:
    test = model.metrics["test"]
    recalls = [test["classes"][name]["recall"] for name in chosen]
    return {"balanced_accuracy": test["balanced_accuracy"], "cut_classes": float(np.mean(recalls))}


def sizes(train: pd.DataFrame, test: pd.DataFrame, draws: int) -> Iterator[dict]:
    """With the recipe auto. A class with no photo is described by its name."""
    for size in (0, 1, 3, None):
        for draw in range(1 if size is None else draws):
            part, chosen = cut(train, size, draw)
            model = tailwise.train(part, test=test, describe={name: name for name in chosen if size == 0}, **EXACT)
            yield {"size": size, "draw": draw, "backbone": model.settings["backbone"]} | scored(model, chosen)


def controls(train: pd.DataFrame, test: pd.DataFrame, draws: int) -> Iterator[dict]:
    """On one backbone: with no names, with numbers for names, and with the names shuffled among the classes."""
    classes = sorted(set(train.label))
    for size in (1, 3, None):
        for draw in range(1 if size is None else draws):
            part, chosen = cut(train, size, draw)
            shuffled = np.random.default_rng([draw, 1]).permutation(classes).tolist()
            for kind, names in {
                "none": classes,
                "numbers": map(str, range(len(classes))),
                "shuffled": shuffled,
            }.items():
                new = dict(zip(classes, names, strict=True))
                data, held = (one.assign(label=one.label.map(new)) for one in (part, test))
                model = tailwise.train(data, test=held, names=kind != "none", **FROZEN)
                yield {"size": size, "draw": draw, "names": kind} | scored(model, [new[name] for name in chosen])


def from_cache(trained, items, hardware):
    paths = [Path(item.name) for item in items]
    listing = Listing.of(Files(paths, Path("/")), [""] * len(paths))
    vectors = torch.from_numpy(trained.encoder.load(listing, hardware, strict=True).examples().values())
    with torch.no_grad():
        response = trained.of_stored().respond(vectors)
    yield Block(list(map(str, paths)), np.zeros(0), [None] * len(paths), np.zeros(0), [None] * len(paths)), response


@mock.patch.object(predict, "responses", from_cache)
def unfamiliar(train: pd.DataFrame, test: pd.DataFrame, draws: int) -> list[dict]:
    """A quarter of the classes are withheld."""
    classes, results = sorted(set(train.label)), []
    for draw in range(draws):
        withheld = np.random.default_rng(draw).permutation(classes)[: len(classes) // 4]
        model = tailwise.train(train[~train.label.isin(withheld)], **FROZEN)
        found = pd.DataFrame(model.find(list(test.path), unfamiliar=True, limit=len(test)))
        found["truth"] = found.path.map(test.set_index("path").label)
        is_new = found.truth.isin(withheld)
        largest = found.truth[found.group == 1].value_counts()
        results.append(
            {
                "draw": draw,
                "auroc": roc_auc_score(is_new, found.score),
                "caught_with_95_kept": (found.score[is_new] > found.score[~is_new].quantile(0.95)).mean(),
                "known_past_1": (found.score[~is_new] >= 1).mean(),
                "first_group": {
                    "images": int(largest.sum()),
                    "of_one_class": int(largest.max()),
                    "is_new": largest.idxmax() in withheld,
                },
            }
        )
    return results


@mock.patch.object(predict, "responses", from_cache)
def counts(train: pd.DataFrame, test: pd.DataFrame, draws: int) -> list[dict]:
    """Batches of up to 600 photos, with shares from a Dirichlet of 0.3. The error is summed over the classes."""
    model, rng, rows, unlike = tailwise.train(train, **FROZEN), np.random.default_rng(0), [], []
    for _ in range(8 * draws):
        wanted = pd.Series(rng.multinomial(600, rng.dirichlet([0.3] * len(model.classes))), model.classes)
        mixed = test.sample(frac=1, random_state=rng)
        batch = mixed[mixed.groupby("label").cumcount() < mixed.label.map(wanted)]
        found = model.count(list(batch.path))
        unlike.append(found["is_unlike_training"])
        rows += [one | {"true": (batch.label == name).sum()} for name, one in found["classes"].items()]
    found = pd.DataFrame(rows)
    low, high = np.array(found.interval.tolist()).T
    errors = {f"error_of_{key}": (found[key] - found.true).abs().sum() / len(unlike) for key in ("count", "labelled")}
    about = {"batches": len(unlike), "images": found.true.sum() / len(unlike), "called_unlike": sum(unlike)}
    return [
        about | errors | {"covered": ((low <= found.true) & (found.true <= high)).mean(), "width": (high - low).mean()}
    ]


def main() -> None:
    parts = {part.__name__: part for part in (sizes, controls, unfamiliar, counts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CSV file with the columns 'path' and 'label'")
    parser.add_argument("test", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    tune_process()
    for name in arguments.only:
        for result in parts[name](table(arguments.train.resolve()), table(arguments.test.resolve()), arguments.draws):
            print(json.dumps({"part": name} | result), flush=True)


if __name__ == "__main__":
    main()
