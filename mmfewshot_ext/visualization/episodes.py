"""One picture for an episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.models.layers.resize import restore
from mmfewshot_ext.models.necks import SpatialAttention

from .drawing import heatmap, overlay, sheet

SMALL_TILE = 112


def _unpadded(loaded: dict[str, Any], key: str = "img") -> np.ndarray:
    height, width = loaded["img_shape"]
    return loaded[key][:height, :width]


def draw_segmentation(
    sample: dict[str, Any], names: Mapping[int, str], details: bool
) -> np.ndarray:
    """Supports, query, truth and prediction; with ``details`` the prior, base map and psi too."""
    name = names[sample["episode"].queries[0].class_id]
    query, outputs = sample["queries"][0], sample["outputs"]
    image = _unpadded(query)
    row = [
        (f"support: {name}", overlay(_unpadded(shot), _unpadded(shot, "gt_seg_map")))
        for shot in sample["supports"]
    ]
    psi = f" (psi {float(outputs['psi']):.3f})" if details and "psi" in outputs else ""
    row += [
        ("query", image),
        ("truth", overlay(image, query["truth"])),
        (f"prediction{psi}", overlay(image, sample["mask"])),
    ]
    for key in ("prior", "base_map"):
        if details and key in outputs:
            values = restore(outputs[key], query).cpu().numpy()
            row.append((key.replace("_", " "), heatmap(image, values)))
    return sheet([row])


def draw_classification(
    sample: dict[str, Any], names: Mapping[int, str], model: FewShotModel
) -> np.ndarray:
    """A row for each class: supports, three queries, and each C-SAM's attention on the first."""
    episode = sample["episode"]
    attention = _spatial_attention(sample, model)
    rows = []
    for label, class_id in enumerate(episode.class_ids):
        shots = [i for i, item in enumerate(episode.supports) if item.class_id == class_id]
        queries = [i for i, item in enumerate(episode.queries) if item.class_id == class_id]
        row = [(f"{label}: {names[class_id][-14:]}", sample["supports"][i]["img"]) for i in shots]
        for i in queries[:3]:
            predicted = sample["pred_labels"][i]
            verdict = "right" if predicted == label else f"wrong: {predicted}"
            row.append((f"query, {verdict}", sample["queries"][i]["img"]))
        first = queries[0]
        for number, maps in enumerate(attention, 1):
            # The encoder has one map for a query; the head has one for each of its pairs.
            values = maps[first, min(sample["pred_labels"][first], maps.shape[1] - 1)]
            values = (values - values.min()) / (np.ptp(values) + 1e-7)
            row.append((f"attention {number}", heatmap(sample["queries"][first]["img"], values)))
        rows.append(row)
    return sheet(rows, SMALL_TILE)


@torch.no_grad()
def _spatial_attention(sample: dict[str, Any], model: FewShotModel) -> list[np.ndarray]:
    """Run the episode again, and keep Q x (1 or classes) x h x w from each spatial branch."""
    branches = [module for module in model.modules() if isinstance(module, SpatialAttention)]
    if not branches:
        return []
    episode = sample["episode"]
    supports, queries = (
        model.prepare([loaded["img"] for loaded in sample[role]])
        for role in ("supports", "queries")
    )
    support = model.encode_support(supports, torch.tensor(episode.labels(episode.supports)))
    maps: list[torch.Tensor] = []
    hooks = [
        branch.register_forward_hook(lambda *call: maps.append(call[2])) for branch in branches
    ]
    try:
        model.match(support, model.encode_query(queries))
    finally:
        for hook in hooks:
            hook.remove()
    return [m[..., 0].unflatten(0, (len(queries), -1)).float().cpu().numpy() for m in maps]


def draw_training_episode(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A training episode of either task, as the model gets it."""
    rows: dict[int, list[tuple[str, np.ndarray]]] = {}
    for role in ("support", "query"):
        for image, label in zip(arrays[f"{role}_images"], arrays[f"{role}_labels"], strict=True):
            row, picture = (0, overlay(image, label)) if label.ndim else (int(label), image)
            rows.setdefault(row, []).append((role, picture))
    return sheet(list(rows.values())) if len(rows) == 1 else sheet(list(rows.values()), SMALL_TILE)


def draw_label_maps(image: np.ndarray, maps: Mapping[str, np.ndarray]) -> np.ndarray:
    """An image of stage 1 beside its label maps."""
    return sheet([[("image", image), *((name, overlay(image, m)) for name, m in maps.items())]])
