"""The records that a command leaves for people to read, and the changes that it puts on record."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import MEASURED, Catalogue
from tailwise.catalogue.decisions import Change
from tailwise.engine.hardware import Hardware
from tailwise.metrics.analyses import alignment, weight_norms
from tailwise.metrics.scores import main_split
from tailwise.networks.predictor import Decision
from tailwise.serving.answering import word_for_unknown
from tailwise.settings import Framing
from tailwise.store.manifest import versions
from tailwise.store.records import Records
from tailwise.store.trained import Trained
from tailwise.trust import answering, doubts, scores, validation
from tailwise.workflows.steps import calibrating, pictures
from tailwise.workflows.steps.plan import Plan

_SHOWN, _IN_RESERVE = 24, 120  # of the mistakes and of the doubts. A later version may show others, without the files


def dated(changes: Sequence[Change], parent: Trained | None) -> list[Change]:
    """The changes of one command, as the next version after `parent`."""
    earlier = parent.catalogue.decisions.changes if parent else ()
    about: dict[str, Any] = {
        "version": earlier[-1].version + 1 if earlier else 1,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "parent": parent and parent.id(),
        "parent_name": parent.folder.name if parent and parent.folder and parent.is_saved else None,
    }
    return [change._replace(**about) for change in changes]


def by_split(answers: Mapping[str, Answers]) -> dict[str, Answers]:
    """Those that are reported. A forecast stands in for validation images."""
    forecast = validation.forecast(answers)
    return ({"validation": forecast.reported} if forecast else {}) | {s: answers[s] for s in MEASURED if s in answers}


def _shown(splits: Mapping[str, Answers]) -> str | None:
    """Whose curves and mistakes the report shows."""
    return main_split(splits) or next(iter(splits), None)


def of_answers(trained: Trained, answers: Mapping[str, Answers]) -> dict[str, Any]:
    """The part of metrics.json that follows from a catalogue's answers."""
    decision, counts, splits = trained.decision(), trained.counts, by_split(answers)
    metrics: dict[str, Any] = {s: scores.scores(answers[s], decision, counts) for s in splits if s in answers}
    if "validation" not in answers and (forecast := validation.forecast(answers)):
        metrics["validation"] = scores.with_forecasts(forecast.reported, forecast.kinds, decision, counts)
        metrics["refit"] = {"note": forecast.note}
    if split := _shown(splits):
        metrics["curves"] = scores.curves(splits[split], decision, counts)
    recalls = calibrating.recalls_of(trained.calibration)
    if recalls and (checked := calibrating.for_points(recalls, splits.get("calibration"), splits.get("validation"))):
        plain = Decision(trained.calibration.model_copy(update={"operating_points": {}}), trained.classes, counts)
        without, with_ = (scores.scores(checked, rule, counts)["classes"] for rule in (plain, decision))
        metrics["operating_points"] = {
            name: {"target": recall, "before": without[name], "after": with_[name]} for name, recall in recalls.items()
        }
    return metrics


def of_features(trained: Trained, answers: Mapping[str, Answers], hardware: Hardware) -> dict[str, Any]:
    """What the curriculum's paper measures on images that the network itself has answered."""
    if (split := main_split(answers)) is None:
        return {}
    heard = answering.responses(trained.of_stored(), answers[split].samples.examples(), hardware)
    aligned = alignment((response.features for response in heard), answers[split].labels, len(trained.classes))
    return {"feature_alignment": dict(zip(trained.classes, aligned, strict=True))}


def of_run(plan: Plan, trained: Trained, history: Sequence[Mapping[str, Any]], new_images: int) -> dict[str, Any]:
    memory, network = trained.catalogue.samples.memory, trained.network
    best = _best_test_epoch(history)
    optional = {"best_test_epoch": best, "choice": plan.choice}
    return {name: value for name, value in optional.items() if value} | {
        "weight_norms": dict(zip(trained.classes, weight_norms(network.head.weight), strict=True)),
        "training_images": new_images,
        "epoch_seconds": round(sum(sum(record["seconds"].values()) for record in history), 1),
        "hardware": plan.main.hardware.describe() | plan.encoder.describe(),
        "versions": versions(),
        "settings": plan.as_dict(),
        "class_counts": dict(zip(trained.classes, trained.counts.tolist(), strict=True)),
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


def with_pictures(
    trained: Trained, catalogue: Catalogue, records: Records, framing: Framing, *, spare: bool
) -> tuple[Records, dict[bytes, str]]:
    """The `records` with the most confident mistakes and the start of a review; and the thumbnails to keep."""
    splits, most = by_split(catalogue.answers), _IN_RESERVE if spare else _SHOWN
    split = _shown(splits)
    mistakes, hardest = _mistakes(trained, splits[split]) if split else ([], [])
    found = doubts.review(catalogue, trained.calibration, most)
    ids = [(doubts.unstamped(doubt.id) or (b"",))[0] for doubt in found]
    wanted = [*(own for own, _ in mistakes), *ids, *hardest[: most * spare]]
    thumbnails = pictures.thumbnails(catalogue, wanted, framing, spare=spare)
    shown = zip(found[:_SHOWN], ids, strict=False)
    return Records(
        records.metrics,
        records.history,
        [row | {"thumbnail": thumbnails.get(own, "")} for own, row in mistakes],
        [
            dict(zip(doubt._fields[:5], doubt, strict=False)) | {"thumbnail": thumbnails.get(own, "")}
            for doubt, own in shown
        ],
    ), thumbnails


def _mistakes(trained: Trained, answers: Answers) -> tuple[list[tuple[bytes, dict[str, Any]]], list[bytes]]:
    """The most confident ones, by their ids; and the ids of the hardest images, which a later version may get wrong."""
    (given, _, confidence), images = answering.judged(answers, trained.decision()), answers.of
    is_wrong, words = given != answers.labels, [*trained.classes, word_for_unknown(trained.classes)]
    order = np.argsort(np.where(is_wrong, -confidence, confidence), kind="stable")[:_IN_RESERVE]
    ids = images.ids[answers.rows[order]].tolist()
    rows = [
        {
            "image": images["name"][answers.rows[place]],
            "label": words[answers.labels[place]],
            "predicted": words[given[place]],
            "confidence": float(confidence[place]),
        }
        for place in order[is_wrong[order]][:_SHOWN]
    ]
    return list(zip(ids, rows, strict=False)), ids
