"""One picture for an episode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmseg.structures import SegDataSample

from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.models.layers.resize import restore
from mmfewshot_ext.models.necks import SpatialAttention
from mmfewshot_ext.structures import LoadedEpisode

from .drawing import heatmap, overlay, sheet

SMALL_TILE = 112


def _unpadded(loaded: dict[str, Any], key: str = "img") -> np.ndarray:
    height, width = loaded["img_shape"]
    return loaded[key][:height, :width]


def draw_episode(
    loaded: LoadedEpisode,
    samples: Sequence[Any],
    names: Mapping[int, str],
    model: FewShotModel,
    details: bool,
) -> np.ndarray:
    """A test episode of either task, with the data samples of its queries."""
    if isinstance(samples[0], SegDataSample):
        return draw_segmentation(loaded, samples[0], names, details)
    return draw_classification(loaded, [int(each.pred_label) for each in samples], names, model)


def draw_segmentation(
    loaded: LoadedEpisode, sample: SegDataSample, names: Mapping[int, str], details: bool
) -> np.ndarray:
    """Supports, query, truth and prediction; with ``details`` the prior, base map and psi too."""
    query, outputs = loaded.queries[0], sample.get("outputs", {}).get(1, {})
    image = _unpadded(query)
    row = _task_tiles(loaded, names)
    psi = f" (psi {float(outputs['psi']):.3f})" if details and "psi" in outputs else ""
    row.append((f"prediction{psi}", _predicted_mask(image, sample)))
    for key in ("prior", "base_map"):
        if details and key in outputs:
            values = restore(outputs[key], query, sample.align_corners).cpu().numpy()
            row.append((key.replace("_", " "), heatmap(image, values)))
    return sheet([row])


def draw_comparison(
    loaded: LoadedEpisode,
    predictions: Sequence[tuple[str, SegDataSample]],
    names: Mapping[int, str],
) -> np.ndarray:
    """Supports, query and truth, then each model's prediction under the model's name."""
    image = _unpadded(loaded.queries[0])
    row = _task_tiles(loaded, names)
    for model_name, sample in predictions:
        row.append((model_name, _predicted_mask(image, sample)))
    return sheet([row])


def _task_tiles(loaded: LoadedEpisode, names: Mapping[int, str]) -> list[tuple[str, np.ndarray]]:
    """The supports, the query and the truth of a segmentation episode, with their captions."""
    name = names[loaded.episode.queries[0].class_id]
    query = loaded.queries[0]
    image = _unpadded(query)
    supports = [
        (f"support: {name}", overlay(_unpadded(shot), _unpadded(shot, "gt_seg_map")))
        for shot in loaded.supports
    ]
    return [*supports, ("query", image), ("truth", overlay(image, query["truth"]))]


def _predicted_mask(image: np.ndarray, sample: SegDataSample) -> np.ndarray:
    return overlay(image, sample.pred_sem_seg.data[0].cpu().numpy())


def draw_classification(
    loaded: LoadedEpisode, labels: Sequence[int], names: Mapping[int, str], model: FewShotModel
) -> np.ndarray:
    """A row for each class: supports, three queries, and each C-SAM's attention on the first."""
    episode = loaded.episode
    attention = _spatial_attention(loaded, model)
    rows = []
    for label, class_id in enumerate(episode.class_ids):
        shots = [i for i, item in enumerate(episode.supports) if item.class_id == class_id]
        queries = [i for i, item in enumerate(episode.queries) if item.class_id == class_id]
        row = [(f"{label}: {names[class_id][-14:]}", loaded.supports[i]["img"]) for i in shots]
        for i in queries[:3]:
            predicted = labels[i]
            verdict = "right" if predicted == label else f"wrong: {predicted}"
            row.append((f"query, {verdict}", loaded.queries[i]["img"]))
        first = queries[0]
        for number, maps in enumerate(attention, 1):
            # The encoder has one map for a query; the head has one for each of its pairs.
            values = maps[first, min(labels[first], maps.shape[1] - 1)]
            values = (values - values.min()) / (np.ptp(values) + 1e-7)
            row.append((f"attention {number}", heatmap(loaded.queries[first]["img"], values)))
        rows.append(row)
    return sheet(rows, SMALL_TILE)


@torch.no_grad()
def _spatial_attention(loaded: LoadedEpisode, model: FewShotModel) -> list[np.ndarray]:
    """Run the episode again, and keep Q x (1 or classes) x h x w from each spatial branch."""
    branches = [module for module in model.modules() if isinstance(module, SpatialAttention)]
    if not branches:
        return []
    episode = loaded.episode
    supports, queries = (
        model.prepare([each["img"] for each in role]) for role in (loaded.supports, loaded.queries)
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


def draw_prediction(image: torch.Tensor, sample: SegDataSample) -> np.ndarray:
    """A padded C x H x W test image of stage 1, beside its truth and its prediction."""
    _, right, _, bottom = sample.img_padding_size
    maps = {"truth": sample.gt_sem_seg, "prediction": sample.pred_sem_seg}
    labels = {name: pixels.data[0].cpu().numpy() for name, pixels in maps.items()}
    pixels = image.permute(1, 2, 0).cpu().numpy()
    return draw_label_maps(pixels[: -bottom or None, : -right or None], labels)
