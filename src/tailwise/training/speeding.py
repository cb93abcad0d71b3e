"""Encoding in 8 bits, where that saves much time and changes the user's own images' embeddings little.

Those embeddings only stand in for the float encoder's while the head is fitted. Answers are always the float
encoder's: 8-bit rounding magnifies the last-bit differences between machines until a close call may go either way.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tailwise.common import files, progress, ranks
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.decode import readable_pixels
from tailwise.data.listing import Listing
from tailwise.evaluation.answers import Scored, answer
from tailwise.networks.encoder import Encoder
from tailwise.networks.predictor import Decision, Predictor
from tailwise.serving.runner import Runner
from tailwise.training import encoding
from tailwise.training.lesson import Lesson
from tailwise.training.plan import Plan

_WORTH_IT = 1e13  # multiply-adds in all; below this, making the 8-bit graph takes longer than it saves
_CHECKED = 12  # images
TOLERATED = 0.04  # the squared error of the embeddings, as a share of their variance between images
_AT_A_TIME = 16
_UNSETTLED = 0.001  # the share of the scored images whose label may be expected to differ from `predict`'s


def chosen(plan: Plan, training: Listing) -> Plan:
    """`plan`, with its encoder in 8 bits where that is asked for or pays."""
    encoder, is_asked = plan.encoder, plan.settings.precision == "int8"
    if encoder is None or plan.settings.precision not in ("auto", "int8"):
        return plan
    work = len(training) * len(encoder.source.weights or b"") / 4 * (plan.settings.image_size / 16) ** 2
    if not is_asked and (plan.hardware.device.type != "cpu" or work < _WORTH_IT):
        return plan
    with ranks.in_turn():
        in_float = _layers_in_float(plan, encoder, training)
    if (in_float := ranks.gathered(in_float)[0]) is not None:
        return replace(plan, encoder=replace(encoder, precision="int8", layers_in_float=tuple(in_float)))
    if is_asked:
        raise TailwiseError("8 bits need a transformer whose embeddings they change little. Leave out --precision.")
    return plan


def _layers_in_float(plan: Plan, encoder: Encoder, training: Listing) -> list[int] | None:
    """None if 8 bits do not suit. The verdict is cached, so that a second run need not even build the backbone."""
    rows = training.rows[np.unique(np.linspace(0, len(training) - 1, _CHECKED).astype(int))]
    pixels = readable_pixels(training.source.fetch(rows), plan.settings)
    key = hashlib.sha256(encoder.identity.encode() + pixels.tobytes()).hexdigest()[:32]
    if not (path := files.cache_folder() / "graphs" / f"{key}.json").exists():
        files.write(path, json.dumps(_checked(plan, encoder, pixels)).encode())
    return json.loads(path.read_bytes())


def _checked(plan: Plan, encoder: Encoder, pixels: np.ndarray) -> tuple[int, ...] | None:
    from tailwise.networks.graphs import quantising, tracing

    if len(pixels) < 2 or len(encoder.source.weights or b"") > tracing.MAX_BYTES or not encoder.is_adaptable:
        return None
    log.info("Checking whether the encoder can work in 8 bits.")
    exact = encoding.embedder(encoder, plan.hardware)(pixels)
    try:
        graph = encoder.traced()
    except TailwiseError:
        return None
    for in_float in quantising.attempts(graph, pixels):
        if len(in_float) == len(quantising.products(graph)):
            break
        rough = replace(encoder, precision="int8", layers_in_float=in_float)
        content = quantising.quantised(graph, in_float)
        if np.square(Runner(content)(pixels)[0] - exact).sum() <= TOLERATED * np.square(exact - exact.mean(0)).sum():
            files.write(rough.graph_file, content)
            return in_float
    log.info("It stays in float32, since 8 bits would change these images' embeddings too much.")
    return None


def with_close_calls_settled(plan: Plan, lesson: Lesson, predictor: Predictor, decision: Decision) -> Lesson:
    """So that the scores are those of `predict`'s labels."""
    if plan.encoder is None or plan.encoder.precision != "int8":
        return lesson
    exact = replace(plan, encoder=plan.encoder.in_float())
    scored = {split: _settled(exact, lesson, part, predictor, decision) for split, part in lesson.scored.items()}
    return replace(lesson, scored=scored)


def _settled(exact: Plan, lesson: Lesson, scored: Scored, predictor: Predictor, decision: Decision) -> Scored:
    """The close calls are those between two classes, and then those between a class and unknown."""
    examples = scored.images.examples().copy()
    images = replace(scored.images.marked(slice(None), slot=examples.rows), store=examples)

    def heard(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        answers = answer(predictor, Scored(images.select(rows)), exact.exact)
        return ranks.gathered((decision.preferences(answers.logits).numpy(), answers.distances.numpy()))[0]

    def encode(rows: np.ndarray) -> None:
        for content, vector in _embedded(exact, lesson, images.entries["content"][rows]):
            examples.stores[0][images.entries["content"] == content] = vector

    second, first = np.argsort(heard(examples.rows)[0])[:, -2:].T

    def leads(rows: np.ndarray) -> np.ndarray:
        preferences, own = heard(rows)[0], np.arange(len(rows))
        return preferences[own, first[rows]] - preferences[own, second[rows]]

    def room(rows: np.ndarray) -> np.ndarray:
        preferences, distances = heard(rows)
        return 1 - distances / decision.limits.numpy()[preferences.argmax(1)]

    with progress.bar("Settling close calls in float32", None) as advance:
        for margins in (leads, room) if decision.has_limits else (leads,):
            for rows in _in_doubt(margins, examples.rows):
                encode(rows)
                advance(len(rows))
    return replace(scored, images=images)


def _in_doubt(margins: Callable[[np.ndarray], np.ndarray], everything: np.ndarray) -> Iterator[np.ndarray]:
    """Rows to encode anew, those whose `margins` are nearest 0 first, until hardly any of the rest can change sign."""
    rough, moves = margins(everything), np.zeros(0)
    order = np.argsort(np.abs(rough), kind="stable")
    for start in range(0, len(order), _AT_A_TIME):
        # How many of the rest would change sides, if 8 bits had moved them as they have moved these.
        overturned = (start - np.searchsorted(np.sort(moves), np.abs(rough[order[start:]]))).sum() / max(1, 2 * start)
        if start and overturned <= _UNSETTLED * len(order):
            return
        yield (rows := order[start : start + _AT_A_TIME])
        moves = np.append(moves, np.abs(margins(rows) - rough[rows]))


def _embedded(plan: Plan, lesson: Lesson, contents: np.ndarray) -> Iterator[tuple[bytes, np.ndarray]]:
    """Those of the images that came with this phase."""
    for catalogue, listing in lesson.originals:
        if len(slots := np.sort(catalogue.entries["slot"][np.isin(catalogue.entries["content"], contents)])):
            with progress.hushed():
                found = encoding.load(listing.select(slots), plan.settings, plan.encoder, plan.hardware, strict=True)
            yield from zip(found.catalogue.entries["content"], found.catalogue.memory.values(), strict=True)
