"""Writing a model as one ONNX file: the network, its class names and its preprocessing, but not its memory."""

import base64
import copy
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from tailwise import memory
from tailwise.common import files
from tailwise.common.errors import TailwiseError, choose
from tailwise.common.progress import log
from tailwise.data.decode import readable_pixels
from tailwise.data.examples import ImageSet
from tailwise.data.listing import Item
from tailwise.data.pictures import to_pixels
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.body import FromPixels
from tailwise.networks.graphs import quantising, tracing
from tailwise.networks.predictor import Decision, Predictor
from tailwise.serving.answering import word_for_unknown
from tailwise.serving.exported import FORMAT, Export
from tailwise.serving.runner import Runner
from tailwise.settings import OWN_BACKBONES, Framing
from tailwise.store import rounding
from tailwise.store.rounding import Allowance
from tailwise.store.trained import Trained

# The share of an image's probability that may move to other classes, as a mean over the images of the check.
TOLERATED = {"float32": 0.001, "int8": 0.05}
# An unknown image's probabilities are multiplied by this: too small to count, exactly undone, and not 0 in float16.
_HIDDEN = 2.0**-10
_CHECKED, _FEWEST, _MOST_GIVEN = 32, 4, 256  # images that go through each candidate
_POOLED_IMAGES, _POOLED_EMBEDDINGS = 512, 8192
_RANGE = {"pixel_range", "unit_floats"}


class _Answering(nn.Module):
    """For an image that is turned away, a last, extra column has the best guess's confidence, and the rest vanish."""

    bias: Tensor

    def __init__(self, rest: Predictor, decision: Decision, allowance: Allowance) -> None:
        super().__init__()
        self.rest, self.decision = rest, copy.deepcopy(decision)
        self.decision.limits = allowance.limits(decision)
        self.register_buffer("bias", allowance.bias)
        self.outputs = ["probabilities", "label"][: 1 + bool(decision.boosts.any())]

    def forward(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        _, logits, distances = self.rest.respond(embeddings - self.bias)
        probabilities, chosen, is_far = self.decision(logits, distances)
        if self.decision.has_limits:
            far = is_far[:, None]
            shown = torch.where(far, _HIDDEN * probabilities, probabilities)
            probabilities = torch.cat([shown, probabilities.gather(1, chosen[:, None]) * far.float()], 1)
            chosen = chosen.masked_fill(is_far, logits.shape[1])
        return (probabilities, chosen)[: len(self.outputs)]


class _Evidence(NamedTuple):
    pixels: np.ndarray
    are_typical: bool  # whether they are the user's own images, in full detail and from across the classes
    exact: np.ndarray  # their embeddings
    pool: np.ndarray  # embeddings of each class, if any are at hand
    labels: np.ndarray  # of those


def write(
    trained: Trained, decision: Decision, out: Path, precision: str, given: Iterable[Item] | None, *, overwrite: bool
) -> None:
    """`given` are images to check it on, in place of the model's own."""
    precision = choose("precision", precision, TOLERATED)
    files.check_free(out, overwrite=overwrite)
    (body, rest), side = trained.halves(), trained.network.architecture.image_size
    if (size := sum(value.nbytes for value in trained.predictor().state_dict().values())) > tracing.MAX_BYTES:
        raise TailwiseError(
            f"The model's weights take {size / 1e9:.1f} GB, and one ONNX file holds at most "
            f"{tracing.MAX_BYTES / 1e9:.1f}. Train on a smaller backbone."
        )
    encoder, rest = FromPixels(body).cpu().eval(), rest.cpu()
    if not decision.has_limits:
        rest.novelty = None
    evidence, graph = _evidence(trained, encoder, rest, decision, given), tracing.traced(encoder, side, ["embeddings"])
    for content, about in _candidates(graph, evidence, precision):
        rough = Runner(content)(evidence.pixels)[0]
        allowance = Allowance.of(evidence.exact, rough, rest, are_typical=evidence.are_typical)
        if precision == "float32":
            allowance = Allowance(0 * allowance.bias, 0, allowance.errors)
        module = _Answering(rest, decision, allowance)
        if (fault := _fault(trained, evidence, rough, module, decision, allowance, precision)) is None:
            whole = tracing.followed(onnx.load_from_string(content), module, rough.shape[1], module.outputs)
            onnx.helper.set_model_props(whole, _metadata(trained, decision))
            content = whole.SerializeToString()
            fault = _fault_in_file(content, evidence.pixels, rough, module)
        if fault is None:
            log.info(f"The export has {about}, and passed its check on {len(evidence.pixels)} images.")
            files.write(out, content, rescue=True)
            return
        log.info(f"With {about}, {fault}.")
    advice = "Export it with --precision float32." if precision == "int8" else "Predict from the model's folder."
    raise TailwiseError(f"The export disagrees with the model, so it is not written: {fault}. {advice}")


def _metadata(trained: Trained, decision: Decision) -> dict[str, str]:
    architecture = trained.network.architecture
    framing = architecture.part(Framing)
    return {
        "format": str(FORMAT),
        "classes": json.dumps([*trained.classes, *[word_for_unknown(trained.classes)] * decision.has_limits]),
        "counts": json.dumps(trained.catalogue.counts.tolist()),
        "has_unknown": json.dumps(decision.has_limits),
        "hidden": json.dumps(_HIDDEN),
        "preprocessing": framing.model_dump_json(exclude=_RANGE),
        "depth": framing.model_dump_json(include=_RANGE),
    } | ({} if architecture.backbone in OWN_BACKBONES else {"licence": trained.origin.notice(architecture.backbone)})


def _candidates(graph: onnx.ModelProto, evidence: _Evidence, precision: str) -> Iterator[tuple[bytes, str]]:
    """The encoder in ever more exact forms, each with its description."""
    if precision == "float32":
        yield graph.SerializeToString(), "float32"
        return
    layers = range(len(quantising.products(graph)))
    if len(evidence.pool):
        for in_float in quantising.attempts(graph, evidence.pixels):
            some_in_float = f" and {len(in_float)} of {len(layers)} layers at work in float32" * bool(in_float)
            yield quantising.quantised(graph, in_float), f"8-bit weights{some_in_float}"
        if layers:
            yield quantising.quantised(graph, layers, ["Conv"]), "8-bit weights outside its convolutions"
    else:
        log.warning("This model holds nothing to check 8 bits on. For the smallest file, pass --check-on IMAGES.")
    yield quantising.quantised(graph, layers, ["Conv", "MatMul"]), "16-bit weights"


def _fault(
    trained: Trained,
    evidence: _Evidence,
    rough: np.ndarray,
    module: _Answering,
    decision: Decision,
    allowance: Allowance,
    precision: str,
) -> str | None:
    """Why an encoder that gives the images the embeddings `rough` will not do."""
    with torch.no_grad():
        vectors = torch.from_numpy(evidence.exact), torch.from_numpy(rough) - allowance.bias
        before, after = (decision(*module.rest.respond(part)[1:]).probabilities for part in vectors)
    if not (moved := float((after - before).abs().sum(1).mean() / 2)) <= TOLERATED[precision]:
        return f"{moved:.1%} of the probability would move"
    if precision == "float32" or not len(evidence.pool):
        return None
    lost = rounding.lost_recall(
        evidence.pool, evidence.labels, allowance.errors, module.rest, decision, module.decision
    )
    if lost.max() > rounding.MOST_LOST:
        return f"the class {trained.classes[lost.argmax()]!r} could lose {lost.max():.0%} of its images"
    if (widening := allowance.widening(decision)) > rounding.MOST_WIDENED:
        return f"the limit for unknown images would have to grow by {widening - 1:.0%}"
    return None


def _fault_in_file(content: bytes, pixels: np.ndarray, rough: np.ndarray, module: _Answering) -> str | None:
    """Whether the file, as `load` runs it, does what `module` does."""
    with torch.no_grad():
        _, logits, distances = module.rest.respond(torch.from_numpy(rough) - module.bias)
    probabilities, chosen, is_far = module.decision(logits, distances)
    exported, _, exported_is_far = Export(content).decide(pixels)
    is_clear = (distances / module.decision.limits[chosen] - 1).abs().numpy() > 0.01
    moved = np.where(
        is_clear & (is_far.numpy() != exported_is_far), 1, np.abs(exported - probabilities.numpy()).sum(1) / 2
    )
    return None if moved.mean() <= TOLERATED["float32"] else f"the file moves {moved.mean():.1%} of the probability"


def _evidence(
    trained: Trained, encoder: nn.Module, rest: Predictor, decision: Decision, given: Iterable[Item] | None
) -> _Evidence:
    def embedded(pixels: np.ndarray) -> np.ndarray:
        return torch.cat(list(in_batches(encoder, [torch.from_numpy(pixels)], Hardware(torch.device("cpu"))))).numpy()

    stored = trained.catalogue.memory
    has_images, turns = isinstance(stored, ImageSet), memory.in_turns(stored.labels, trained.catalogue.counts)
    stored = stored.select(turns[: _POOLED_IMAGES if has_images else _POOLED_EMBEDDINGS])
    own = list(stored.values(slice(_CHECKED)) if has_images else trained.samples.values())
    if given is not None:
        items = list(given)
        framing = trained.network.architecture
        if (
            len(items) < _FEWEST
            or len(own := list(readable_pixels(items[:: 1 + len(items) // _MOST_GIVEN], framing))) < _FEWEST
        ):
            raise TailwiseError(f"--check-on needs {_FEWEST} readable images or more, and best some of each class.")
    exact = embedded(np.stack(own)) if own else np.zeros((0, trained.halves()[0].width), np.float32)
    with torch.no_grad():
        labels = decision(*rest.respond(torch.from_numpy(exact))[1:]).chosen.numpy()
    pool = exact
    are_typical = len(own) >= _FEWEST and len(set(labels)) >= max(2, min(len(own), len(trained.classes)) / 3)
    if len(stored):
        pool, labels = embedded(stored.values()) if has_images else stored.values(), stored.labels
    if not are_typical:
        others = _stand_ins(trained)
        own, exact = own + others, np.concatenate([exact, embedded(np.stack(others))])
    return _Evidence(np.stack(own), are_typical, exact, pool, labels)


def _stand_ins(trained: Trained) -> list[np.ndarray]:
    """The report's thumbnails, and blurs of colour. They show how large the errors of rounding are, and no more."""
    records, whole = trained.records, trained.network.architecture.model_copy(update={"no_crop": True})
    shown = [base64.b64decode(row["thumbnail"]) for row in records.mistakes + records.doubts if row.get("thumbnail")]
    blurs = map(Image.fromarray, np.random.default_rng(0).integers(0, 256, (_CHECKED // 4, 5, 5, 3), dtype=np.uint8))
    return [to_pixels(picture, whole) for picture in [*shown[: _CHECKED // 2], *blurs]]
