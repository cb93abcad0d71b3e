"""A catalogue as files: tables in Parquet, embeddings and logits in arrays that are mapped, and decisions in JSON."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from tailwise.catalogue import columns
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Change, Decisions
from tailwise.catalogue.samples import SAVED, Samples, table_of
from tailwise.encoders.encoder import Encoder
from tailwise.store import parts, tables
from tailwise.store.manifest import SavedAnswers, SavedCatalogue, SavedSamples
from tailwise.store.records import as_json
from tailwise.store.tables import NAMES, TEXT

SHARD_BYTES = 2**28
_OWN = "training"
_OBJECTS = {
    "name": TEXT,
    "label_set": NAMES,
    "asked": NAMES,
    "former_labels": NAMES,
    "groups": NAMES,
    "labels": NAMES,
    "jpeg": TEXT,
}
_ANSWERS = {"rows": "i8", "distances": "f4", "clusters": "i8"}
_BARRED, _THUMBNAILS = {"digest": "S32", "labels": NAMES}, {"id": "S16", "jpeg": TEXT}


def write(catalogue: Catalogue, writer: parts.Writer) -> SavedCatalogue:
    def table(kind: str, **content: np.ndarray) -> str:
        return writer.add(f"{kind}.parquet", partial(tables.write, table=content, kinds=_OBJECTS))

    def of_samples(samples: Samples) -> SavedSamples:
        slots = np.arange(sum(map(len, samples.store.stores)))
        store, size = replace(samples.store, labels=slots, rows=slots), max(1, SHARD_BYTES // samples.store.bytes_each)
        shards = (store.select(slots[start : start + size]) for start in range(0, max(1, len(slots)), size))
        return SavedSamples(
            table=table("samples", id=samples.ids, **{name: samples[name] for name in SAVED}),
            shards=[writer.add("shard.npy", partial(tables.write_array, length=len(s), rows=s.values)) for s in shards],
        )

    def of_answers(answers: Answers) -> SavedAnswers:
        logits = partial(tables.write_array, length=len(answers), rows=answers.logits.__getitem__)
        return SavedAnswers(
            table=table("answers", **{name: getattr(answers, name).astype(kind) for name, kind in _ANSWERS.items()}),
            logits=writer.add("logits.npy", logits),
            unknown_labels=dict(answers.unknown_labels),
            already_learnt=answers.already_learnt,
            is_learnt=answers.is_learnt,
        )

    decisions, thumbnails, texts = catalogue.decisions, catalogue.thumbnails, dict(catalogue.texts)
    decided = {
        "classes": [{"name": name, "description": text} for name, text in decisions.classes.items()],
        "changes": [change._asdict() for change in decisions.changes],
        "salt": decisions.salt.hex(),
    }
    specimens = safetensors.numpy.save({key.decode(): value for key, value in catalogue.specimens.items()})
    return SavedCatalogue(
        samples={name: of_samples(part) for name, part in {_OWN: catalogue.samples, **catalogue.measured}.items()},
        answers={name: of_answers(answers) for name, answers in catalogue.answers.items()},
        decisions=writer.add_bytes("decisions.json", as_json(decided)),
        barred=table(
            "barred", digest=np.array(list(decisions.barred), "S32"), labels=columns.objects(decisions.barred.values())
        ),
        thumbnails=table("thumbnails", id=np.array(list(thumbnails), "S16"), jpeg=columns.objects(thumbnails.values())),
        specimens=writer.add_bytes("specimens.safetensors", specimens),
        texts=writer.add_bytes("texts.safetensors", safetensors.numpy.save(texts)) if texts else None,
    )


def read(folder: Path, saved: SavedCatalogue, classes: tuple[str, ...], encoder: Encoder) -> Catalogue:
    def path(name: str) -> Path:
        return parts.verified(folder / name)

    def of_samples(part: SavedSamples) -> Samples:
        table = tables.read(path(part.table), {name: _OBJECTS.get(name, kind) for name, (kind, _) in SAVED.items()})
        shards = tuple(tables.mapped(path(name)) for name in part.shards)
        return Samples(classes, table_of(len(table["name"]), **table), encoder.store(shards))

    measured = {name: of_samples(part) for name, part in saved.samples.items()}
    samples = measured.pop(_OWN)
    answers = {
        name: Answers(
            measured.get(name, samples),
            logits=tables.mapped(path(part.logits)),
            **tables.read(path(part.table), _ANSWERS),  # type: ignore[arg-type]
            **part.model_dump(exclude={"table", "logits"}),
        )
        for name, part in saved.answers.items()
    }
    barred, thumbnails = (
        dict(zip(*(column.tolist() for column in tables.read(path(name), kinds).values()), strict=True))
        for name, kinds in ((saved.barred, _BARRED), (saved.thumbnails, _THUMBNAILS))
    )
    decided = json.loads(path(saved.decisions).read_bytes())
    decisions = Decisions(
        {entry["name"]: entry["description"] for entry in decided["classes"]},
        tuple(Change(**one | {key: tuple(one[key]) for key in ("classes", "new_names")}) for one in decided["changes"]),
        barred,
        bytes.fromhex(decided["salt"]),
    )
    specimens = safetensors.numpy.load(path(saved.specimens).read_bytes())
    texts = safetensors.numpy.load(path(saved.texts).read_bytes()) if saved.texts else {}
    pictures = thumbnails, {key.encode(): specimens[key] for key in sorted(specimens)}
    return Catalogue(samples, decisions, measured, answers, *pictures, texts)
