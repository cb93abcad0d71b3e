"""Step 8: the records that a phase leaves for people to read."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from tailwise.audit.review import Doubt
from tailwise.data.catalogue import Catalogue
from tailwise.data.decode import Loaded, blocks
from tailwise.data.listing import Item
from tailwise.evaluation import scores
from tailwise.evaluation.answers import Answers
from tailwise.metrics.analyses import weight_norms
from tailwise.metrics.scores import main_split
from tailwise.networks.predictor import Decision
from tailwise.serving.answering import word_for_unknown
from tailwise.settings import Framing
from tailwise.store.manifest import versions
from tailwise.store.trained import Trained
from tailwise.training.plan import Plan
from tailwise.training.validating import UNASKED

_SHOWN, _THUMBNAIL = 24, 112


def of_answers(trained: Trained, answers: Mapping[str, Answers]) -> dict[str, Any]:
    """The part of metrics.json that follows from answers, by their split."""
    decision, counts = trained.decision(), trained.catalogue.counts
    metrics: dict[str, Any] = {split: scores.scores(part, decision, counts) for split, part in answers.items()}
    if split := main_split(answers):
        metrics["curves"] = scores.curves(answers[split], decision, counts)
    if "validation" in answers and (points := trained.calibration.operating_points):
        plain = Decision(trained.calibration.model_copy(update={"operating_points": {}}), trained.classes, counts)
        without, with_ = (
            scores.scores(replace(answers["validation"], forecasts={}), plain, counts),
            metrics["validation"],
        )
        metrics["operating_points"] = {
            name: {"target": point.recall, "before": without["classes"][name], "after": with_["classes"][name]}
            for name, point in points.items()
        }
    return metrics


def of_run(plan: Plan, trained: Trained, history: Sequence[Mapping[str, Any]], new_images: int) -> dict[str, Any]:
    memory, network = trained.catalogue.memory, trained.network
    best = _best_test_epoch(history)
    optional = {"best_test_epoch": best, "choice": plan.choice}
    return {name: value for name, value in optional.items() if value} | {
        "weight_norms": dict(zip(trained.classes, weight_norms(network.head.weight), strict=True)),
        "training_images": new_images,
        "epoch_seconds": round(sum(sum(record["seconds"].values()) for record in history), 1),
        "hardware": plan.main.hardware.describe() | ({"encoder": plan.encoder.precision} if plan.encoder else {}),
        "versions": versions(),
        "settings": plan.as_dict(),
        "class_counts": dict(zip(trained.classes, trained.catalogue.counts.tolist(), strict=True)),
        "stored_bytes": {
            "network": sum(value.nbytes for value in network.state_dict().values()),
            "memory": len(memory) * memory.bytes_each,
        },
    }


def _best_test_epoch(history: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """What the papers report: the epoch with the best test accuracy, the later one on ties."""
    records = [record for record in reversed(history) if "test" in record and record["stage"] == history[-1]["stage"]]
    if not records:
        return None
    best = max(records, key=lambda record: record["test"]["accuracy"])
    note = "Chosen on the test set, so optimistic. The saved model is the last epoch's, with any later correction."
    return {"note": note, "epoch": best["epoch"], **best["test"]}


def extension(
    sources: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]], classes: Sequence[str], known: int
) -> dict[str, Any]:
    """Accuracy on the old and on the new classes, before and after a phase.

    A source has the true labels and those given before and after. Each age is scored on the first that has it.
    """
    record: dict[str, Any] = {"new_classes": list(classes[known:]), "before": {}, "after": {}}
    for age, key in (("new", "scored_on"), ("old", "old_scored_on")):
        record[key] = record["before"][age] = record["after"][age] = None
        for name, (labels, before, after) in sources.items():
            if (rows := ((labels < known) == (age == "old")) & (before != UNASKED)).any():
                record[key] = name
                record["before"][age], record["after"][age] = (
                    float((part == labels)[rows].mean()) for part in (before, after)
                )
                break
    return record | {"scored_on": record["scored_on"] or record["old_scored_on"]}


def mistakes(trained: Trained, answers: Answers, originals: Sequence[Loaded]) -> list[dict[str, Any]]:
    """The most confident ones."""
    verdict = trained.decision()(answers.logits, answers.distances)
    probabilities, chosen, given = verdict.probabilities.numpy(), verdict.chosen.numpy(), verdict.answers
    words = [*trained.classes, word_for_unknown(trained.classes)]
    confidence, entries = probabilities[np.arange(len(chosen)), chosen], answers.of.images.entries
    wrong = np.flatnonzero(given != answers.labels)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:_SHOWN]]
    pictures = _thumbnails(entries["content"][worst], originals, trained.network.architecture)
    return [
        {
            "image": entries["name"][row],
            "label": entries["label"][row],
            "predicted": words[given[row]],
            "confidence": float(confidence[row]),
            "thumbnail": pictures.get(entries["content"][row], ""),
        }
        for row in worst
    ]


def doubts(
    found: Sequence[Doubt], catalogue: Catalogue, originals: Sequence[Loaded], framing: Framing
) -> list[dict[str, Any]]:
    """The start of a review."""
    found, contents = found[:_SHOWN], dict(zip(catalogue.entries["name"], catalogue.entries["content"], strict=True))
    pictures = _thumbnails([contents[doubt.path] for doubt in found], originals, framing)
    return [doubt._asdict() | {"thumbnail": pictures.get(contents[doubt.path], "")} for doubt in found]


def _thumbnails(contents: Iterable[bytes], originals: Sequence[Loaded], framing: Framing) -> dict[bytes, str]:
    """By content hash. Only the images that came with this phase can be fetched."""
    wanted, pictures = np.array(list(contents), dtype="S64"), dict[bytes, str]()
    for catalogue, listing in originals:
        entries = catalogue.entries[np.isin(catalogue.entries["content"], wanted)]
        made = thumbnails(listing.source.fetch(listing.rows[entries["slot"]]), framing)
        pictures.update(zip(entries["content"], made, strict=True))
    return pictures


def thumbnails(items: Iterable[Item], framing: Framing) -> Iterator[str]:
    """JPEG in base64."""
    small = framing.part(Framing).model_copy(update={"image_size": min(_THUMBNAIL, framing.image_size)})
    for block in blocks(items, small):
        for pixels in block.pixels:
            Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=85)
            yield base64.b64encode(file.getvalue()).decode()
