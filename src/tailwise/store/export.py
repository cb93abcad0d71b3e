"""Writing a model as one ONNX file: the network, its class names and its preprocessing, but not its memory."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from tailwise.common import files
from tailwise.common.errors import TailwiseError, choose
from tailwise.common.progress import log
from tailwise.data.examples import ImageSet
from tailwise.data.pictures import to_pixels
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.graphs import quantising, tracing
from tailwise.networks.predictor import Decision, Predictor
from tailwise.serving.answering import word_for_unknown
from tailwise.serving.exported import FORMAT, HIDDEN, Export
from tailwise.settings import Framing
from tailwise.store.trained import Trained

# The share of an image's probability that may move to other classes, as a mean over the images of the check. Those are
# mostly mistakes and nonsense, which move far more easily than ordinary images.
TOLERATED = {"float32": 0.001, "int8": 0.05}
_CHECKED, _MADE_UP = 24, 4
_RANGE = {"pixel_range", "unit_floats"}


class _Exported(nn.Module):
    """For an image that is turned away, a last, extra column has the best guess's confidence, and the rest vanish."""

    def __init__(self, predictor: Predictor, decision: Decision) -> None:
        super().__init__()
        self.predictor, self.decision = predictor, decision
        self.has_points = bool(decision.boosts.any())

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        _, logits, distances = self.predictor(pixels)
        probabilities, chosen, is_far = self.decision(logits, distances)
        if self.decision.limit is not None:
            far = is_far[:, None]
            shown = torch.where(far, HIDDEN * probabilities, probabilities)
            probabilities = torch.cat([shown, probabilities.gather(1, chosen[:, None]) * far.float()], 1)
            chosen = chosen.masked_fill(is_far, logits.shape[1])
        return (probabilities, chosen) if self.has_points else (probabilities,)


def write(trained: Trained, decision: Decision, out: Path, precision: str, *, overwrite: bool) -> None:
    precision = choose("precision", precision, TOLERATED)
    files.check_free(out, overwrite=overwrite)
    framing = trained.network.architecture.part(Framing)
    module = _Exported(trained.predictor(), decision).cpu().eval()
    if (size := sum(value.nbytes for value in module.state_dict().values())) > tracing.MAX_BYTES:
        raise TailwiseError(
            f"The model's weights take {size / 1e9:.1f} GB, and one ONNX file holds at most "
            f"{tracing.MAX_BYTES / 1e9:.1f}. Train on a smaller backbone."
        )
    graph = tracing.traced(module, framing.image_size, ["probabilities", "label"][: 1 + module.has_points])
    has_unknown = decision.limit is not None
    about = {
        "format": str(FORMAT),
        "classes": json.dumps([*trained.classes, *[word_for_unknown(trained.classes)] * has_unknown]),
        "has_unknown": json.dumps(has_unknown),
        "preprocessing": framing.model_dump_json(exclude=_RANGE),
        "depth": framing.model_dump_json(include=_RANGE),
    }
    onnx.helper.set_model_props(graph, about)

    pixels = _images_to_check(trained, framing)
    responses = list(in_batches(module.predictor, [torch.from_numpy(pixels)], Hardware(torch.device("cpu"))))
    _, logits, distances = map(torch.cat, zip(*responses, strict=True))
    probabilities, _, is_far = (part.numpy() for part in decision(logits, distances))
    is_clear = np.abs(distances.numpy() / (decision.limit or np.inf) - 1) > 2 * TOLERATED[precision]
    for content in _candidates(graph, pixels, precision):
        exported, _, exported_is_far = Export(content).decide(pixels)
        moved = np.where(is_clear & (is_far != exported_is_far), 1, np.abs(exported - probabilities).sum(1) / 2).mean()
        if moved <= TOLERATED[precision]:
            log.info(f"On {len(pixels)} images, the export's probabilities differ from the model's by {moved:.2%}.")
            files.write(out, content)
            return
    advice = "Export it with --precision float32." if precision == "int8" else "Predict from the model's folder."
    raise TailwiseError(
        f"The export disagrees with the model, by {moved:.1%} of the probability on {len(pixels)} images, so it is not "
        f"written. {advice}"
    )


def _candidates(graph: onnx.ModelProto, pixels: np.ndarray, precision: str) -> Iterator[bytes]:
    if precision == "float32":
        yield graph.SerializeToString()
        return
    for in_float in quantising.attempts(graph, pixels):
        yield quantising.quantised(graph, in_float)
    yield quantising.quantised(graph, in_float, convolutions=False)  # MobileNet's, for one, cannot bear 8 bits


def _images_to_check(trained: Trained, framing: Framing) -> np.ndarray:
    """The user's own, as far as the model has any: exemplars, or the report's thumbnails. And some blurs of colour."""
    memory, records = trained.catalogue.memory, trained.records
    own: list[np.ndarray] = []
    if isinstance(memory, ImageSet):
        own += list(memory.values(slice(None, None, 1 + len(memory) // _CHECKED)))
    thumbnails = [row["thumbnail"] for row in records.mistakes + records.doubts if row.get("thumbnail")]
    whole = framing.model_copy(update={"no_crop": True})
    own += [to_pixels(base64.b64decode(text), whole) for text in thumbnails[: max(0, _CHECKED - len(own))]]
    blurs = np.random.default_rng(0).integers(0, 256, (_MADE_UP if own else _CHECKED, 5, 5, 3), dtype=np.uint8)
    return np.stack(own + [to_pixels(Image.fromarray(blur), whole) for blur in blurs])
