"""What a model costs: its parameters, its multiply-adds and its time."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mmfewshot_ext.datasets.pipeline import Pipeline
from mmfewshot_ext.engine.checkpoints.carried_config import pipeline_config
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors import FewShotSegmentor
from mmfewshot_ext.registry import MODELS, SCOPE
from mmfewshot_ext.structures import Episode, Item

from .inferencer import choose_device

Result = TypeVar("Result")
Steps = dict[str, Callable[[], object]]


class Cost(NamedTuple):
    multiply_adds: int
    seconds: float


class Profile(NamedTuple):
    """What :func:`profile` returns.

    Attributes:
        parameters: For each part of the model, how many are trained and how many are frozen.
        costs: Of each step, by its description.
        input_size: The height and the width of an image after the test's pipeline.
        device: Where the times were taken.
    """

    parameters: dict[str, tuple[int, int]]
    costs: dict[str, Cost]
    input_size: tuple[int, int]
    device: torch.device


def count_multiply_adds(work: Callable[[], Result]) -> tuple[Result, int]:
    """The result of a call, and the multiply-adds of its products, convolutions and attention."""
    # PyTorch's counter knows the fused attention of a GPU, but not that of the CPU.
    name = "_scaled_dot_product_flash_attention_for_cpu"
    formulas = {name: _attention_flops, f"{name}_backward": _attention_backward_flops}
    aten = torch.ops.aten
    mapping = {getattr(aten, op): formula for op, formula in formulas.items() if hasattr(aten, op)}
    with FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        result = work()
    return result, counter.get_total_flops() // 2


def _attention_flops(
    query: Sequence[int], key: Sequence[int], value: Sequence[int], *_: Any, **__: Any
) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward_flops(
    gradient: Any,
    query: Sequence[int],
    key: Sequence[int],
    value: Sequence[int],
    *_: Any,
    **__: Any,
) -> int:
    """It computes the scores again, and then two gradients of each of the two products."""
    return 2 * math.prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


def profile(cfg: Config, device: str | None, size: Sequence[int], repeats: int) -> Profile:
    """Measure a config's model, with random weights, on an episode of made-up images.

    Args:
        cfg: Its settings give the episode's shots, ways and queries.
        device: ``None`` is the GPU if there is one.
        size: The height and the width of the images, before the test's pipeline.
        repeats: A time is the median of so many runs, after one to warm up.
    """
    if repeats < 1 or min(size) < 1:
        raise FewShotError("--repeats and --size must be whole numbers from 1")
    _, cfg = checked_config(cfg)
    place = choose_device(device)
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or SCOPE):
        model = revert_sync_batchnorm(MODELS.build(cfg.model))
    parameters = _count_parameters(model.train())
    model.eval().to(place)
    segments = isinstance(model, FewShotSegmentor) or hasattr(model, "decode_head")
    transforms = pipeline_config(cfg)
    if cfg.get("train_dataloader") and not cfg.get("test_dataloader"):
        transforms = cfg.train_dataloader.dataset.get("pipeline", [])
    pipeline = Pipeline(transforms, "mmseg" if segments else "mmpretrain")
    first = pipeline(_picture(size, 0))
    if isinstance(model, FewShotModel):
        steps = _episode_steps(model, cfg, lambda seed: pipeline(_picture(size, seed)))
    else:
        images = torch.from_numpy(first["img"])[None].movedim(-1, 1).float().to(place)
        steps = {"An image": lambda: model(images, mode="tensor")}

    with torch.no_grad():
        with _as_plain_layers(model):
            counts = {name: count_multiply_adds(step)[1] for name, step in steps.items()}
        costs = {
            name: Cost(counts[name], _seconds(step, place, repeats)) for name, step in steps.items()
        }
    if isinstance(model, FewShotModel):
        costs["An episode"] = Cost(sum(counts.values()), sum(c.seconds for c in costs.values()))
    return Profile(parameters, costs, first["pad_shape"], place)


def _count_parameters(model: nn.Module) -> dict[str, tuple[int, int]]:
    counts: dict[str, tuple[int, int]] = {}
    for name, parameter in model.named_parameters():
        part = name.partition(".")[0]
        trained, frozen = counts.get(part, (0, 0))
        if parameter.requires_grad:
            counts[part] = trained + parameter.numel(), frozen
        else:
            counts[part] = trained, frozen + parameter.numel()
    return counts


def _picture(size: Sequence[int], seed: int) -> dict[str, np.ndarray]:
    """Noise, with a brighter ellipse for an object, which fills a fifth of it."""
    height, width = size
    mask = np.zeros((height, width), np.uint8)
    cv2.ellipse(mask, (width // 2, height // 2), (width // 4, height // 4), 0, 0, 360, (1,), -1)
    noise = np.random.default_rng(seed).integers(0, 128, (height, width, 3), np.uint8)
    return {"img": noise + 127 * mask[..., None], "gt_seg_map": mask}


def _episode_steps(model: FewShotModel, cfg: Config, load: Callable[[int], dict]) -> Steps:
    """The three steps of a test's episode. The last uses what the first two have made."""
    dataset = (cfg.get("test_dataloader") or {}).get("dataset") or cfg
    shots, ways, queries = dataset.get("num_shots") or 1, 1, 1
    if not isinstance(model, FewShotSegmentor):
        ways, queries = dataset.get("num_ways") or 5, dataset.get("num_queries") or 15
    episode = Episode(
        supports=tuple(Item(way, "") for way in range(ways) for _ in range(shots)),
        queries=tuple(Item(way, "") for way in range(ways) for _ in range(queries)),
    )
    images = [load(seed) for seed in range(ways * (shots + queries))]
    supports, others = images[: ways * shots], images[ways * shots :]
    entries: dict[bool, list[Entry]] = {}

    def encode(loaded: list[dict], as_support: bool) -> None:
        entries[as_support] = list(map(Entry, loaded, model.encode_loaded(loaded, as_support)))

    query_step = "A query" if len(others) == 1 else f"{len(others)} queries"
    return {
        f"A support ({ways}-way, {shots}-shot)": lambda: encode(supports, True),
        query_step: lambda: encode(others, False),
        "Matching them": lambda: model.predict_episode(episode, entries[True], entries[False]),
    }


@contextlib.contextmanager
def _as_plain_layers(model: nn.Module) -> Iterator[None]:
    """A frozen network runs as a fast copy, which on the CPU multiplies less than papers count."""
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    for parameter in frozen:
        parameter.requires_grad_(True)
    try:
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)


def _seconds(step: Callable[[], object], device: torch.device, repeats: int) -> float:
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        step()
        torch.zeros(1, device=device).item()  # waits until the device has done all of its work
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])
