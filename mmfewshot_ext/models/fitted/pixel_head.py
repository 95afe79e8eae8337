"""A network of one hidden layer that decides each pixel, and is trained on the examples' pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.compat import is_compiling
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.structures import IGNORE, Encoded

PIXELS = 10_000  # drawn from each example
BAND = 8192  # pixels that a CPU decides at once, so that they stay in its cache
SCORES = 3  # the first inputs are scores, and the rest describe the pixel's appearance
HIDDEN, STEPS, BATCH, LEARNING_RATE = 32, 100, 768, 0.03
# This share of a batch gets another pixel's appearance. The head then cannot decide by
# appearance alone, which would fail in the first image that is lit or stained differently.
MISLED = 0.4
ENTROPY_WEIGHT = 0.3  # of the cross-entropy, beside the weight of 1 that Dice has
# Before it is trained, the head cuts the patches' score at this level, with this steepness.
FIRST_CUT, FIRST_STEEPNESS = 0.4, 8.0


class Pixels(NamedTuple):
    """Sampled pixels: their inputs, unblurred colours and labels, and the area each stands for."""

    inputs: Tensor
    colours: Tensor
    labels: Tensor
    areas: Tensor


def sample_pixels(maps: Sequence[Tensor], image: Tensor, mask: Tensor) -> Pixels:
    """Draw labelled pixels of one example, favouring the class and whatever scores like it."""
    height, width = mask.shape
    suspected = F.interpolate(maps[0].clamp(0, 1).square(), mask.shape, mode="bilinear")[0, 0]
    labelled = mask != IGNORE
    kinds = labelled, mask == 1, suspected * labelled
    chance = sum((kind / kind.sum().clamp(min=1) for kind in kinds), suspected.new_zeros(()))
    # Sums of whole numbers stay exact over millions of pixels, and are the same on every run.
    cumulative = (chance.flatten() * 2**40).long().cumsum(0)
    stratum = cumulative[-1] // PIXELS
    jitter = torch.rand(PIXELS, generator=torch.Generator().manual_seed(0)).to(mask.device)
    positions = torch.arange(PIXELS, device=mask.device) * stratum + (jitter * stratum).long()
    chosen = torch.searchsorted(cumulative, positions.clamp(max=cumulative[-1] - 1), right=True)
    places = torch.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], 1)
    points = places[None, None] * 2 - 1
    *inputs, colours = (
        F.grid_sample(each, points, padding_mode="border", align_corners=False)[0, :, 0].T
        for each in (*maps, image)
    )
    areas = 1 / chance.flatten()[chosen]
    return Pixels(torch.cat(inputs, 1), colours, mask.flatten()[chosen], areas / areas.mean())


def fit_head(samples: Sequence[Pixels], freedom: float) -> Encoded:
    """Train on cross-entropy over the drawn pixels, plus Dice over the areas they stand for.

    With a ``freedom`` of 2, the head takes twice the steps, and is misled half as often.
    """
    steps, misled = round(STEPS * freedom), int(MISLED * BATCH / freedom)
    generator = torch.Generator().manual_seed(0)
    with torch.inference_mode(False), torch.enable_grad():
        inputs, _, labels, areas = (torch.cat(parts) for parts in zip(*samples, strict=True))
        device, width = inputs.device, inputs.shape[1]
        centre, spread = inputs.mean(0), inputs.std(0).clamp(min=1e-3)
        centre[:SCORES], spread[:SCORES] = FIRST_CUT, 0.25
        first = torch.randn(HIDDEN, width, generator=generator) / (2 * width**0.5)
        weights = {"first": first, "first_bias": torch.zeros(HIDDEN)}
        weights |= {"second": torch.zeros(HIDDEN), "second_bias": torch.zeros(())}
        weights = {name: value.to(device).requires_grad_() for name, value in weights.items()}
        head = {"centre": centre, "spread": spread, **weights}
        optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE, betas=(0.9, 0.99))
        draws = torch.randint(len(inputs), (steps, 2, BATCH), generator=generator).to(device)
        for step, (chosen, others) in enumerate(draws):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            batch, truth, area = inputs[chosen], labels[chosen].float(), areas[chosen]
            batch[:misled, SCORES:] = inputs[others[:misled], SCORES:]
            logits = _logits(head, batch.T)
            predicted = logits.sigmoid() * area
            dice = 2 * (predicted * truth).sum() / ((predicted + truth * area).sum() + 1e-3)
            optimizer.zero_grad()
            entropy = F.binary_cross_entropy_with_logits(logits, truth)
            (ENTROPY_WEIGHT * entropy - dice).backward()
            optimizer.step()
    return {name: value.detach() for name, value in head.items()}


def apply_head(head: Encoded, maps: Sequence[Tensor]) -> Tensor:
    """N x 1 x H x W logits of the class, at the resolution of the guided score."""
    size = maps[1].shape[2:]
    planes = [resize(each, size, align_corners=False).flatten(2) for each in maps]
    band = BAND if maps[1].is_cpu and not is_compiling() else math.prod(size)
    bands = zip(*(each.split(band, 2) for each in planes), strict=True)
    logits = [_logits(head, torch.cat(inputs, 1)) for inputs in bands]
    return torch.cat(logits, 1).reshape(-1, 1, *size).float()


def _logits(head: Encoded, inputs: Tensor) -> Tensor:
    """... x P logits from the ... x D x P inputs of P pixels."""
    first = head["first"] / head["spread"]  # which standardises the inputs at no cost
    bias = head["first_bias"] - first @ head["centre"]
    hidden = (first.expand(*inputs.shape[:-2], -1, -1) @ inputs).add_(bias[:, None]).relu_()
    second = head["second"].expand(*inputs.shape[:-2], 1, -1)
    untrained = FIRST_STEEPNESS * (inputs[..., 0, :] - FIRST_CUT)
    return untrained + (second @ hidden).squeeze(-2) + head["second_bias"]
