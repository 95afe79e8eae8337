"""ONNX export of the query side. The encoded support is an input, so one export serves all."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from torch import Tensor, nn

from mmfewshot_ext.datasets.pipeline import Pipeline
from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, atomic_write, write_json
from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.models.backbones.timm_base import pretrained_weights
from mmfewshot_ext.models.segmentors import FewShotSegmentor
from mmfewshot_ext.structures import Encoded

VERSION = 1
OPSET = 18  # the oldest that PyTorch's exporter writes, so that the most runtimes read it
TOLERANCE = 1e-3  # of the largest value of each output


class _EncodeQuery(nn.Module):
    def __init__(self, model: FewShotModel):
        super().__init__()
        self.model = model

    def forward(self, inputs: Encoded) -> Encoded:
        images = self.model.data_preprocessor.normalize(inputs["images"])
        return _prefixed("query", self.model.encode_query(images))


class _Match(_EncodeQuery):
    def forward(self, inputs: Encoded) -> Encoded:
        support, query = (
            {key.removeprefix(side): value for key, value in inputs.items() if key.startswith(side)}
            for side in ("support.", "query.")
        )
        outputs = self.model.compare([support], query)
        return {key: outputs[key] for key in ("logits", "confidence", "scores") if key in outputs}


def _prefixed(side: str, encoded: Encoded) -> Encoded:
    return {f"{side}.{key}": value for key, value in encoded.items()}


def _example(
    model: FewShotModel, pipeline: Pipeline, side: int, size: int
) -> tuple[Encoded, Encoded]:
    """The inputs of both graphs for a made-up episode with ``size`` shots, or classes."""
    rng = np.random.default_rng(size)
    images, masks = [], []
    for _ in range(size + 1):
        blocks = rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)
        blocks = blocks.repeat(side // 8, 0).repeat(side // 8, 1)
        loaded = pipeline({"img": blocks, "gt_seg_map": (blocks[..., 0] > 160).view(np.uint8)})
        images.append(loaded["img"])
        masks.append(loaded["gt_seg_map"])
    segments = isinstance(model, FewShotSegmentor)
    annotations = torch.from_numpy(np.stack(masks[1:])) if segments else torch.arange(size)
    support = model.encode_support(model.prepare(images[1:]), annotations)
    query_inputs = {"images": torch.from_numpy(np.stack(images[:1]))}
    return query_inputs, _prefixed("support", support) | _EncodeQuery(model)(query_inputs)


def _export(graph: nn.Module, examples: list[Encoded], path: Path) -> None:
    """Axes that differ between the first two examples become dynamic."""
    first, second = ({k: v.contiguous() for k, v in example.items()} for example in examples[:2])
    dynamic = {
        key: {
            axis: torch.export.Dim.AUTO
            for axis in range(value.ndim)
            if value.shape[axis] != second[key].shape[axis]
        }
        for key, value in first.items()
    }
    torch.onnx.export(
        graph.eval(),
        args=(),
        kwargs={"inputs": first},
        f=path,
        input_names=list(first),
        output_names=list(graph(first)),
        dynamic_shapes={"inputs": dynamic},
        opset_version=OPSET,
        dynamo=True,
        external_data=False,
        verbose=False,
    )


def _largest_error(graph: nn.Module, examples: list[Encoded], path: Path) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    errors = []
    for example in examples:
        expected: dict[str, Tensor] = graph(example)
        feed = {node.name: example[node.name].numpy() for node in session.get_inputs()}
        for got, wanted in zip(session.run(list(expected), feed), expected.values(), strict=True):
            scale = max(wanted.abs().max().item(), 1e-6)
            errors.append(np.abs(got - wanted.numpy()).max() / scale)
    return float(np.max(errors))


@torch.no_grad()
def export_onnx(cfg: Config, checkpoint: PathLike | None, out_dir: PathLike) -> dict[str, Any]:
    """Write ``encode_query.onnx``, ``match.onnx`` and ``export.json``, which is also returned.

    Nothing is written unless ONNX Runtime agrees with PyTorch on supports of three sizes.
    """
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise FewShotError("Export needs the `onnx` extra: onnx, onnxruntime and onnxscript")
    ready = ReadyModel(cfg, checkpoint, task="export")
    model, pipeline = ready.model.requires_grad_(False), ready.pipeline
    if model.protocol().get("transductive"):
        raise FewShotError(f"{cfg.filename} is transductive, so it has no graph for one query")
    own_side = model.fix_input_size()
    side = own_side or 768
    examples = zip(*(_example(model, pipeline, side, size) for size in (3, 5, 1)), strict=True)
    graphs = {"encode_query.onnx": _EncodeQuery(model), "match.onnx": _Match(model)}

    errors = {}
    with tempfile.TemporaryDirectory() as scratch:
        for (name, graph), inputs in zip(graphs.items(), map(list, examples), strict=True):
            _export(graph, inputs, Path(scratch, name))
            errors[name] = _largest_error(graph, inputs, Path(scratch, name))
            if not errors[name] <= TOLERANCE:
                raise FewShotError(
                    f"{name} differs from PyTorch by {errors[name]:.1e}: not written"
                )
        for name in graphs:
            with atomic_write(Path(out_dir, name)) as file:
                file.write(Path(scratch, name).read_bytes())
    summary = {
        "version": VERSION,
        "pipeline": ready.steps,
        "opset": OPSET,
        "weights": pretrained_weights(model),
        "largest_relative_error": errors,
    }
    if isinstance(model, FewShotSegmentor):
        summary.update(threshold=model.threshold, align_corners=model.align_corners)
    if own_side:
        summary.update(size=side, pipeline=[{"type": "Stretch", "size": side}])
    write_json(Path(out_dir, "export.json"), summary)
    return summary
