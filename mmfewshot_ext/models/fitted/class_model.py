"""Everything that is fitted for one class, and how its parts share the decision.

The fitted parts, a regression on patches and a head on pixels, are exact on images that resemble
the examples. The matcher is coarser, but finds an everyday object in a scene of any kind. Each
query is shared between the two by how familiar it is, and by how well the matcher can draw the
examples' own masks. Where colour alone tells the class apart, the colour rule overrules both.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.compat import is_compiling
from mmfewshot_ext.models.layers.patch_matcher import PatchMatcher
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.structures import Encoded

from . import views
from .colour_rule import colour_logits, fit_colour_rule, weigh_palette
from .legacy import is_legacy
from .patch_regression import CELLS, regress
from .pixel_features import Appearance, appearance_of, pixel_maps, variance_of
from .pixel_head import apply_head, fit_head, sample_pixels
from .scale import coverage, rescale
from .specks import small_object
from .tiles import Tile, join

# Scores shrink in images unlike the examples, so they are divided by their peak. This is the
# query's share of that peak. The rest is the examples', so that noise is not scaled up to 1.
OWN_PEAK = 0.85
LEAST_PEAK = 0.3  # of the examples' peak: under this, the regression finds the class absent
# A matcher that draws the examples at an IoU of 0.5 gets half of the say at this familiarity.
EVEN_FAMILIARITY, FAMILIARITY_STEEPNESS = 0.56, 15.0
# The fitted parts know nothing of a scene that is less familiar than this. There, the matcher
# counts as able to draw the class, however small the examples' objects were.
FOREIGN, FOREIGN_STEEPNESS, ABLE_LOG_ODDS = 0.475, 40.0, 1.0
MATCHER_STEEPNESS = 4.0  # turns the matcher's margin into a logit
# Past a few examples of a class, its head may follow them more closely, in proportion.
FEW_EXAMPLES, MOST_FREEDOM = 5, 4
FLOOR = 1e-3  # is added to probabilities, to keep their logarithms finite


class View(NamedTuple):
    """A part of an image as every class reads it.

    Attributes:
        whole: From :func:`views.read_whole`.
        features: From :func:`views.patch_features`.
        matching: What the matcher makes of it.
        palette: From :func:`palette_of`.
    """

    whole: Tensor
    features: Tensor
    matching: Encoded
    palette: Tensor


class Evidence(NamedTuple):
    """What the patches of N images say about one class.

    Attributes:
        regressed: The regression's scores, N x 1 x h x w.
        matched: The matcher's scores, N x 1 x h' x w'.
        regressed_peak: The highest of the regression's scores. This and the rest are N x 1 x 1 x 1.
        matched_peak: The highest of the matcher's.
        matched_confidence: The matcher's confidence that the class is there.
        colour_confidence: The colour rule's.
        colour_say: How much the colour rule counts, from 0 to 1.
        familiarity: The mean cosine from a patch to the most similar patch of the examples.
    """

    regressed: Tensor
    matched: Tensor
    regressed_peak: Tensor
    matched_peak: Tensor
    matched_confidence: Tensor
    colour_confidence: Tensor
    colour_say: Tensor
    familiarity: Tensor

    @staticmethod
    def joined(tiles: list[Tile], parts: Sequence["Evidence"]) -> "Evidence":
        """A whole image's evidence from its tiles', so that one rule decides in all of them."""
        regressed, matched, *best, colour_say, familiarity = map(list, zip(*parts, strict=True))
        return Evidence(
            join(tiles, regressed),
            join(tiles, matched),
            *(torch.stack(values).amax(0) for values in best),
            *(torch.stack(values).mean(0) for values in (colour_say, familiarity)),
        )

    def within(self, tile: Tile) -> "Evidence":
        return self._replace(regressed=tile.crop(self.regressed), matched=tile.crop(self.matched))


def fit_class(
    model: Any, shots: Sequence[Encoded], regression: Encoded, scores: Sequence[Tensor], zoom: int
) -> Encoded:
    """Fit the rest of a class's parts, given its regression and that one's scores of the shots."""
    matcher, backbone = model.matcher, model.backbone
    shown = sum(map(model.shows_class, shots))
    freedom = min(max(shown / FEW_EXAMPLES, 1), MOST_FREEDOM)
    matching = matcher.merge_shots(
        [matcher.encode_shots(s["whole"][:, -1], s["mask"][None], backbone)[0] for s in shots]
    )
    peak = torch.stack([each.max() for each in scores]).max().clamp(min=1e-3)
    samples, counts = [], []
    for shot, regressed in zip(shots, scores, strict=True):
        grid = shot["whole"].shape[3], shot["whole"].shape[4]
        small = rescale(shot["image"], grid)
        appearance = appearance_of(rescale(shot["image"], grid, zoom))
        relative = _relative(regressed, regressed.max(), peak)
        maps = pixel_maps(relative, appearance, variance_of(small))
        samples.append(sample_pixels(maps, appearance.image, shot["mask"]))
        counts.append(_matcher_counts(matcher, matching, shot, small))
    intersection, union, background = torch.stack(counts).sum(0)
    # With no background to learn from, the fitted parts would mark everything.
    odds = torch.where(background > 0, (intersection / union).logit(0.01), 100.0)
    return {
        **_prefixed("matcher", matching),
        **_prefixed("regression", regression),
        **_prefixed("head", fit_head(samples, freedom)),
        **_prefixed("colour", fit_colour_rule(samples)),
        "peak": peak,
        "small_object": peak.new_tensor(small_object(shot["mask"] for shot in shots)),
        "log_odds_of_matcher": odds,
        "remembered": views.remember([shot["whole"] for shot in shots]),
    }


def gather_evidence(matcher: PatchMatcher, support: Encoded, view: View) -> Evidence:
    """Score the patches of a view."""
    regressed = regress(_part("regression", support), view.features)
    matched, confidence = matcher.score(_part("matcher", support), view.matching)
    familiarity = views.similarities(view.whole, support["remembered"]).amax(2).mean(1)
    if is_legacy(support):
        colour_say = colour_confidence = torch.zeros_like(familiarity)
    else:
        colour_say, colour_confidence = weigh_palette(_part("colour", support), view.palette)
        # Windows are joined at a whole number of cells for each patch of the view.
        cells = CELLS * len(support["zoom"])
        regressed = resize(regressed, [cells * side for side in view.whole.shape[3:]], False)
    peaks = regressed.amax((2, 3)), matched.amax(1)
    values = *peaks, confidence, colour_confidence, colour_say, familiarity
    enlarged = matcher.enlarge(matched, view.matching)
    return Evidence(regressed, enlarged, *(value.reshape(-1, 1, 1, 1) for value in values))


def decide(
    matcher: PatchMatcher,
    support: Encoded,
    evidence: Evidence,
    appearance: Appearance,
    variance: Tensor,
) -> Encoded:
    """``logits`` of each pixel, and each image's ``confidence`` and ``familiarity``."""
    relative = _relative(evidence.regressed, evidence.regressed_peak, support["peak"])
    maps = pixel_maps(relative, appearance, variance, by_colour=not is_legacy(support))
    fitted = apply_head(_part("head", support), maps)
    matched = MATCHER_STEEPNESS * matcher.margin(evidence.matched, evidence.matched_peak)
    matched = F.interpolate(matched, fitted.shape[2:], mode="bilinear")
    share = _share_of_matcher(support, evidence.familiarity)

    def blend(from_fitted: Tensor, from_matcher: Tensor) -> Tensor:
        return from_fitted + share * (from_matcher - from_fitted)

    sides = [blend((sign * fitted).sigmoid(), (sign * matched).sigmoid()) for sign in (-1, 1)]
    chances = torch.cat(sides, 1)
    if not is_legacy(support) and (is_compiling() or evidence.colour_say.any()):
        by_colour = evidence.colour_say * colour_logits(_part("colour", support), appearance.image)
        chances = _overruled(chances, by_colour)
    present = (10 * (evidence.regressed_peak / support["peak"] - LEAST_PEAK)).sigmoid()
    confidence = blend(present, evidence.matched_confidence)
    return {
        "logits": (chances + FLOOR).log(),
        "confidence": torch.maximum(confidence, evidence.colour_confidence).flatten(),
        "familiarity": evidence.familiarity.flatten(),
    }


def _share_of_matcher(support: Encoded, familiarity: Tensor) -> Tensor:
    log_odds = support["log_odds_of_matcher"]
    if not is_legacy(support):
        least = (FOREIGN_STEEPNESS * (FOREIGN - familiarity)).clamp(max=ABLE_LOG_ODDS)
        log_odds = torch.maximum(log_odds, least)
    return (log_odds + FAMILIARITY_STEEPNESS * (EVEN_FAMILIARITY - familiarity)).sigmoid()


def _overruled(chances: Tensor, logits: Tensor) -> Tensor:
    """N x 2 x H x W chances with their odds multiplied. No chance is too small to be overruled."""
    weighted = (chances + FLOOR) * torch.cat([-logits, logits], 1).sigmoid()
    moved = weighted / weighted.sum(1, keepdim=True)
    return (moved * (1 + 2 * FLOOR) - FLOOR).clamp(min=0)


def _prefixed(name: str, tensors: Mapping[str, Tensor]) -> Encoded:
    """A part's tensors under its name, since supports are flat."""
    return {f"{name}_{key}": value for key, value in tensors.items()}


def _part(name: str, tensors: Mapping[str, Tensor]) -> Encoded:
    """The inverse of :func:`_prefixed`."""
    start = f"{name}_"
    return {key.removeprefix(start): v for key, v in tensors.items() if key.startswith(start)}


def _relative(scores: Tensor, own_peak: Tensor, usual_peak: Tensor) -> Tensor:
    return scores / (OWN_PEAK * own_peak.clamp(min=0) + (1 - OWN_PEAK) * usual_peak)


def _matcher_counts(
    matcher: PatchMatcher, matching: Encoded, shot: Encoded, image: Tensor
) -> Tensor:
    """The intersection and the union of an example's mask and the matcher's, and its background."""
    query = matcher.encode_query(shot["whole"][:, -1], image)
    scores, _ = matcher.score(matching, query)
    drawn = matcher.enlarge(matcher.margin(scores, scores.max()), query)[0, 0] > 0
    background, inside = coverage(shot["mask"], drawn.shape)
    union = (inside + background * drawn).sum()
    return torch.stack([(inside * drawn).sum(), union, background.sum()])
