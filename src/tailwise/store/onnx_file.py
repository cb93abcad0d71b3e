"""Writing a model as one ONNX file: the network, its class names and its preprocessing, but not its memory."""

import copy
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from tailwise.common import files
from tailwise.common.errors import TailwiseError, choose
from tailwise.common.progress import log
from tailwise.data.listing import Item
from tailwise.networks.body import FromPixels
from tailwise.networks.graphs import quantising, tracing
from tailwise.networks.predictor import Decision, Predictor, Thresholds
from tailwise.serving.answering import word_for_unknown
from tailwise.serving.exported import FORMAT, Export
from tailwise.serving.runner import Runner
from tailwise.settings import OWN_BACKBONES, Framing
from tailwise.store import rounding
from tailwise.store.evidence import Evidence, gathered
from tailwise.store.rounding import Allowance
from tailwise.store.trained import Trained

# The share of an image's probability that may move to other classes, as a mean over the images of the check.
TOLERATED = {"float32": 0.001, "int8": 0.05}
# An unknown image's probabilities are multiplied by this: too small to count, exactly undone, and not 0 in float16.
_HIDDEN = 2.0**-10
_RANGE = {"pixel_range", "unit_floats", "channels"}


class _Answering(nn.Module):
    """For an image that is turned away, a last, extra column has the best guess's confidence, and the rest vanish."""

    bias: Tensor

    def __init__(self, rest: Predictor, decision: Decision, allowance: Allowance) -> None:
        super().__init__()
        self.rest, self.decision = rest, copy.deepcopy(decision)
        self.decision.limits = allowance.limits(decision)
        self.register_buffer("bias", allowance.bias)
        self.outputs = ["probabilities", "label"][: 1 + bool(decision.boosts.any())]
        if isinstance(decision, Thresholds):
            self.outputs = ["probabilities", "labels", "unknown"]

    def forward(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        _, logits, distances = self.rest.respond(embeddings - self.bias)
        probabilities, chosen, is_far = self.decision(logits, distances)
        if chosen.ndim == 2:
            return probabilities, chosen, is_far
        if self.decision.has_limits:
            far = is_far[:, None]
            shown = torch.where(far, _HIDDEN * probabilities, probabilities)
            probabilities = torch.cat([shown, probabilities.gather(1, chosen[:, None]) * far.float()], 1)
            chosen = chosen.masked_fill(is_far, logits.shape[1])
        return (probabilities, chosen)[: len(self.outputs)]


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
    evidence, graph = gathered(trained, encoder, rest, decision, given), tracing.traced(encoder, side, ["embeddings"])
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
    framing, has_unknown = architecture.part(Framing), decision.has_limits and not trained.has_several_labels
    return {
        "format": str(FORMAT),
        "classes": json.dumps([*trained.classes, *[word_for_unknown(trained.classes)] * has_unknown]),
        "counts": json.dumps(trained.counts.tolist()),
        "has_unknown": json.dumps(has_unknown),
        "hidden": json.dumps(_HIDDEN),
        "preprocessing": framing.model_dump_json(exclude=_RANGE),
        "depth": framing.model_dump_json(include=_RANGE),
    } | ({} if architecture.backbone in OWN_BACKBONES else {"licence": trained.origin.notice(architecture.backbone)})


def _candidates(graph: onnx.ModelProto, evidence: Evidence, precision: str) -> Iterator[tuple[bytes, str]]:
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
    evidence: Evidence,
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
    if (
        not (moved := float((after - before).abs().sum(1).mean() / 2 / before.sum(1).mean().clamp(min=1)))
        <= TOLERATED[precision]
    ):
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
    exported, exported_chosen, exported_is_far = Export(content).decide(pixels)
    is_clear = ((distances[:, None] / module.decision.limits - 1).abs() > 0.01).all(1).numpy()
    preferences, is_other = module.decision.preferences(logits), chosen.numpy() != exported_chosen
    if chosen.ndim == 2:
        is_other = (is_other & (preferences.abs() > 0.01).numpy()).any(1)
    else:
        is_other &= -np.diff(preferences.topk(2).values.numpy())[:, 0] > 0.01
    differs = (is_clear & (is_far.numpy() != exported_is_far)) | is_other
    moved = np.where(differs, 1, np.abs(exported - probabilities.numpy()).sum(1) / 2)
    return None if moved.mean() <= TOLERATED["float32"] else f"the file moves {moved.mean():.1%} of the probability"
