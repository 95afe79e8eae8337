"""HDMNet (Peng et al., CVPR 2023): a meta learner that matches cells at three scales.

Self-attention encodes the query and each support apart. At each scale, every cell of the
support's object then shares itself out among the query's cells, and a decoder joins the scales
from coarse to fine. In training, each scale's correlation teaches the next finer one.

Maps are N x h x w x C inside the transformer, and N x C x h x w elsewhere.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.fast.linear import dot
from mmfewshot_ext.models.heads.meta_decoder import conv_relu, join_channels
from mmfewshot_ext.models.heads.sem_ensemble import SEMEnsemble
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.models.priors.best_match import unit_cells
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .frozen_backbone import FrozenBackboneSegmentor, peak_probability

# For each scale: its stride, its heads, and the side of the blocks of cells that share a key.
SCALES = ((1, 2, 4), (2, 4, 2), (2, 8, 1))
MATCHING_HEADS = 2
TEMPERATURE = 0.1
PRIORS = ("base", "last")  # the base learner's features, and the backbone's last map
PRIOR_GAIN = 10
EXPANSION = 4  # of the hidden layers' channels


def _convolve(conv: nn.Module, cells: Tensor) -> Tensor:
    return conv(cells.movedim(-1, 1)).movedim(1, -1)


def _layer_norm(channels: int) -> nn.LayerNorm:
    return nn.LayerNorm(channels, eps=1e-6)


class Block(nn.Module):
    """What both kinds of attention have: four projections, and a feed-forward network."""

    def __init__(self, channels: int, heads: int, dropout: float):
        super().__init__()
        hidden = EXPANSION * channels
        self.heads = heads
        self.norm = _layer_norm(channels)
        self.query = nn.Linear(channels, channels, bias=False)
        self.key = nn.Linear(channels, channels, bias=False)
        self.value = nn.Linear(channels, channels, bias=False)
        self.output = nn.Linear(channels, channels, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.feed_norm = _layer_norm(channels)
        self.feed = nn.Sequential(
            nn.Conv2d(channels, hidden, 1),
            nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Conv2d(hidden, channels, 1),
        )

    def by_head(self, cells: Tensor) -> Tensor:
        """N x h x w x C as N x heads x hw x C/heads."""
        return cells.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)

    def update(self, cells: Tensor, attended: Tensor) -> Tensor:
        """Add to the cells what each head has gathered, and then the feed-forward network."""
        cells = cells + self.dropout(self.output(attended.transpose(1, 2).reshape(cells.shape)))
        return cells + self.dropout(_convolve(self.feed, self.feed_norm(cells)))


class SelfAttention(Block):
    """SegFormer's block, in which each ``pool`` x ``pool`` cells share a key and a value."""

    def __init__(self, channels: int, heads: int, pool: int, dropout: float):
        super().__init__(channels, heads, dropout)
        self.pool = nn.Conv2d(channels, channels, pool, pool) if pool > 1 else None
        self.pool_norm = _layer_norm(channels) if pool > 1 else nn.Identity()

    def forward(self, cells: Tensor) -> Tensor:
        normed = self.norm(cells)
        pooled = self.pool_norm(_convolve(self.pool, normed)) if self.pool else normed
        attended = F.scaled_dot_product_attention(
            self.by_head(self.query(normed)),
            self.by_head(self.key(pooled)),
            self.by_head(self.value(pooled)),
        )
        return self.update(cells, attended)


class Matching(Block):
    """Attention whose softmax runs over the query's cells. So the support's cells do not affect
    each other, and those outside its mask can be left out."""

    def encode_support(self, cells: Tensor) -> Tensor:
        """N x h x w x 2C: each cell's key, of unit length in every head, and then its value."""
        normed = self.norm(cells)
        keys = F.normalize(self.key(normed).unflatten(3, (self.heads, -1)), dim=-1)
        return torch.cat([keys.flatten(3), self.value(normed)], dim=3)

    def forward(self, cells: Tensor, supports: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The updated cells, and their Q x h x w mean correlation with the support's object.

        Args:
            cells: Q x h x w x C.
            supports: For each query, M x 2C rows of :meth:`encode_support`, or of zeros.
        """
        all_queries = F.normalize(self.by_head(self.query(self.norm(cells))), dim=-1) / TEMPERATURE
        attended, correlations = [], []
        for queries, support in zip(all_queries, supports, strict=True):
            keys, values = support.unflatten(1, (2, self.heads, -1)).permute(1, 2, 0, 3)
            shares = (keys @ queries.mT).softmax(2)  # heads x M x hw
            attended.append(shares.mT @ values)
            count = support.ne(0).any(1).sum().clamp(min=1)
            mean_key = keys.sum(1, keepdim=True) / count
            correlations.append((queries * mean_key).sum(2).mean(0))
        correlation = torch.stack(correlations).unflatten(1, cells.shape[1:3])
        return self.update(cells, torch.stack(attended)), correlation


class ConvNorm(nn.Module):
    """A convolution and a BatchNorm that always uses its running statistics, as the authors'
    training does."""

    def __init__(self, before: int, after: int, kernel: int, bias: bool = True):
        super().__init__()
        self.conv = nn.Conv2d(before, after, kernel, bias=bias)
        self.norm: Any = nn.BatchNorm2d(after)

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and the bias of the one convolution that does both."""
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = 0 if self.conv.bias is None else self.conv.bias
        shift = norm.bias + (bias - norm.running_mean) * scale
        return self.conv.weight * scale[:, None, None, None], shift


class LinearBottleneck(nn.Module):
    """Convolutions of 1 x 1, 3 x 3 and 1 x 1, wide in the middle, with no activation between them.

    They are multiplied into one narrow 3 x 3 kernel, which has under a tenth of the work.
    """

    def __init__(self, channels: int, last: nn.Module):
        super().__init__()
        self.widen = ConvNorm(channels, EXPANSION * channels, 1)
        self.mix = ConvNorm(EXPANSION * channels, EXPANSION * channels, 3)
        self.narrow: Any = last

    def forward(self, maps: Tensor) -> Tensor:
        widen, widen_bias = self.widen.folded()
        mix, mix_bias = self.mix.folded()
        if isinstance(self.narrow, ConvNorm):
            narrow, bias = self.narrow.folded()
        else:
            narrow, bias = self.narrow.weight, self.narrow.bias
        narrow = narrow.flatten(1)
        # The padding has no first bias, so that is the weight of a further channel of ones.
        widen = torch.cat([widen.flatten(1), widen_bias[:, None]], dim=1)
        kernel = torch.tensordot(narrow, mix.movedim(1, -1), dims=1) @ widen
        maps = join_channels([maps, torch.ones_like(maps[:, :1])])
        return F.conv2d(maps, kernel.movedim(-1, 1), narrow @ mix_bias + bias, padding=1)


class Scale(nn.Module):
    """One scale's part of the encoder, of the matching and of the decoder."""

    def __init__(self, channels: int, stride: int, heads: int, pool: int, dropout: float):
        super().__init__()
        self.embed = nn.Conv2d(channels, channels, 2 * stride - 1, stride, padding=stride - 1)
        self.encoder = nn.Sequential(
            _layer_norm(channels),
            SelfAttention(channels, heads, pool, dropout),
            SelfAttention(channels, heads, pool, dropout),
            _layer_norm(channels),
        )
        self.matching = Matching(channels, MATCHING_HEADS, dropout)
        self.join = ConvNorm(channels + len(PRIORS), channels, 3, bias=False)
        nn.init.kaiming_normal_(self.join.conv.weight, mode="fan_out")
        self.refine = LinearBottleneck(channels, ConvNorm(EXPANSION * channels, channels, 1))

    def decode(self, matched: Tensor, priors: Tensor, coarser: Tensor | None) -> Tensor:
        """Join the matched cells with the priors, and with what the coarser scale has decoded."""
        size = matched.shape[1:3]
        maps = join_channels([matched.movedim(-1, 1), resize(priors, size)])
        maps = F.conv2d(maps, *self.join.folded(), padding=1).relu()
        if coarser is None:
            return self.refine(maps).relu()
        coarser = resize(coarser, size, align_corners=False)
        return coarser + self.refine(maps + coarser).relu()


@MODELS.register_module()
class HDMNet(FrozenBackboneSegmentor):
    """The ``meta_learner`` that makes a :class:`BaseAndMetaSegmentor` HDMNet.

    Args:
        in_channels: The channels of the mid features, all together.
        mid_indices: The maps that are the mid features, at the size of the first.
        reduced_channels: The channels of the prototype, and of the features that it is a mean of.
        channels: The channels of the transformer and of the decoder.
        feature_dropout: Dropout on the channels of the reduced features.
        dropout: Dropout in the transformer.
        **options: See :class:`FrozenBackboneSegmentor`.
    """

    reads_base_features = True
    option_roles: ClassVar = {"feature_dropout": Role.TRAINING}

    def __init__(
        self,
        in_channels: int,
        mid_indices: Sequence[int] = (3, 2),
        reduced_channels: int = 256,
        channels: int = 64,
        feature_dropout: float = 0.5,
        dropout: float = 0.1,
        **options: Any,
    ):
        super().__init__(**options)
        self.mid_indices = mid_indices
        self.reduce_query = conv_relu(in_channels, reduced_channels)
        self.reduce_support = conv_relu(in_channels, reduced_channels)
        self.feature_dropout = nn.Dropout2d(feature_dropout)
        self.merge_query = conv_relu(2 * reduced_channels + len(PRIORS), channels)
        self.merge_support = conv_relu(2 * reduced_channels, channels)
        self.scales: Any = nn.ModuleList(Scale(channels, *scale, dropout) for scale in SCALES)
        self.classifier = LinearBottleneck(channels, nn.Conv2d(EXPANSION * channels, 2, 1))

    def support_images(self, images: Tensor, masks: Tensor) -> Tensor:
        """The backbone sees only the support's object."""
        return images * masks

    def _reduced(self, maps: FeatureMaps, reduce: nn.Module) -> Tensor:
        size = maps[self.mid_indices[0]].shape[2:]
        mid = torch.cat([resize(maps[index], size) for index in self.mid_indices], dim=1)
        return self.feature_dropout(reduce(mid))

    def _prior_cells(self, maps: FeatureMaps) -> Encoded:
        if maps.base_features is None:
            raise FewShotError(
                "HDMNet reads the base learner's features: make it the meta_learner of a "
                "BaseAndMetaSegmentor whose base_learner is a BaseLearnerHead"
            )
        return dict(zip(PRIORS, map(unit_cells, (maps.base_features, maps[-1])), strict=True))

    def _pyramid(self, maps: Tensor) -> list[Tensor]:
        """The transformer's cells at each scale, from the finest."""
        cells, pyramid = maps.movedim(1, -1), []
        for scale in self.scales:
            cells = scale.encoder(_convolve(scale.embed, cells))
            pyramid.append(cells)
        return pyramid

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """A shot has its ``prototype``, the ``area`` of its mask, and the cells inside its mask:
        for each prior, and as ``scale_0``, ``scale_1``, ... for the matching."""
        features = self._reduced(maps, self.reduce_support)
        weights = resize(masks, features.shape[2:])
        prototypes = masked_average(features, weights)
        tiled = prototypes[..., None, None].expand_as(features)
        pyramid = self._pyramid(self.merge_support(join_channels([features, tiled])))
        grids = self._prior_cells(maps)
        for index, cells in enumerate(pyramid):
            grids[f"scale_{index}"] = self.scales[index].matching.encode_support(cells)

        shots = [
            {"prototype": prototype, "area": weight.sum()}
            for prototype, weight in zip(prototypes, weights, strict=True)
        ]
        compact = not (self.training and masks.is_cuda)
        for name, grid in grids.items():
            inside = F.interpolate(masks, grid.shape[1:3])[:, 0] > 0
            for shot, cells, marked in zip(shots, grid, inside, strict=True):
                shot[name] = _cells_inside(cells, marked, compact)
        return shots

    def shows_class(self, shot: Encoded) -> bool:
        return bool(shot["area"] > 0)

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """The cells of all shots in turn. ``PRIOR_owners`` gives the shot of each of a prior's."""
        shots = self.useful_shots(shots)
        support = {"prototype": torch.stack([shot["prototype"] for shot in shots])}
        for name in (*PRIORS, *(f"scale_{index}" for index in range(len(SCALES)))):
            support[name] = torch.cat([shot[name] for shot in shots])
        for name in PRIORS:
            owners = [
                torch.full_like(shot[name][:, 0], number, dtype=torch.long)
                for number, shot in enumerate(shots)
            ]
            support[f"{name}_owners"] = torch.cat(owners)
        return support

    def query_from(self, maps: FeatureMaps) -> Encoded:
        """The transformer must wait for :meth:`compare`, since it also reads the priors."""
        return {"features": self._reduced(maps, self.reduce_query), **self._prior_cells(maps)}

    def _priors(self, supports: Sequence[Encoded], query: Encoded) -> Tensor:
        """Q x 2 x h x w: each cell's largest cosine with a shot, averaged over the shots."""
        priors = []
        for name in PRIORS:
            best = [
                _best_cosines(cells, each[name], each[f"{name}_owners"], each["prototype"].shape[0])
                for cells, each in zip(query[name], supports, strict=True)
            ]
            priors.append(resize(torch.stack(best)[:, None], query["features"].shape[2:]))
        return torch.cat(priors, dim=1)

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Also gives the last map's ``prior``, and ``correlation_0``, ... from the finest scale."""
        features = query["features"]
        supports = list(supports) * (len(features) // len(supports))
        priors = self._priors(supports, query)
        prototypes = torch.stack([support["prototype"].mean(0) for support in supports])
        tiled = prototypes[..., None, None].expand_as(features)
        pyramid = self._pyramid(
            self.merge_query(join_channels([features, tiled, PRIOR_GAIN * priors]))
        )
        outputs = {"prior": priors[:, PRIORS.index("last")]}
        decoded = None
        for index, scale in reversed(list(enumerate(self.scales))):
            objects = [support[f"scale_{index}"] for support in supports]
            matched, outputs[f"correlation_{index}"] = scale.matching(pyramid[index], objects)
            decoded = scale.decode(matched, priors, decoded)
        logits = self.classifier(decoded)
        return dict(outputs, logits=logits, confidence=peak_probability(logits))

    def losses(self, outputs: Encoded, truth: Tensor) -> dict[str, Tensor]:
        """Adds the distillation: the truth teaches the coarsest correlation, and each the next."""
        teacher = torch.where(truth == 1, 1.0, -1e9)
        divergences = []
        for index in reversed(range(len(SCALES))):
            student = outputs[f"correlation_{index}"].float()
            teacher = resize(teacher[:, None], student.shape[1:], align_corners=False)
            target = teacher.flatten(1).softmax(1)
            guess = student.flatten(1).log_softmax(1)
            divergences.append(F.kl_div(guess, target, reduction="batchmean"))
            teacher = student.detach()
        return dict(super().losses(outputs, truth), loss_distil=torch.stack(divergences).mean())


def _cells_inside(cells: Tensor, marked: Tensor, compact: bool) -> Tensor:
    """The rows, n x C, of h x w x C cells that are zero where they are not marked.

    One zero row stands for all such. Counting the cells makes the host wait for a GPU, so without
    ``compact`` all are kept.
    """
    cells, marked = cells.flatten(0, 1), marked.flatten()
    if compact:
        kept = marked.clone()
        kept[marked.byte().argmin()] = True
        cells, marked = cells[kept], marked[kept]
    return cells * marked[:, None]


def _best_cosines(query: Tensor, cells: Tensor, owners: Tensor, num_shots: int) -> Tensor:
    """h x w: the mean over the shots of each query cell's largest cosine with a shot's cells."""
    cosines = dot(cells, query.flatten(0, 1)).float()  # M x hw
    best = cosines.new_full((num_shots, cosines.shape[1]), -1)
    best = best.scatter_reduce(0, owners[:, None].expand_as(cosines), cosines, "amax")
    return best.mean(0).unflatten(0, query.shape[:2])


@MODELS.register_module()
class HDMNetEnsemble(SEMEnsemble):
    """The ensemble as HDMNet's code has it, for the authors' weights.

    That code weighs the shots in ascending order of psi, and does not put the weights back in
    the shots' own order. So with several shots, their order can change the result.
    """

    def shot_weights(self, psi: Tensor) -> Tensor:
        return super().shot_weights(psi.sort(1).values)
