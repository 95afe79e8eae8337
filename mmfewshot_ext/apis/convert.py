"""The authors' released weights, as checkpoints of this package."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import DefaultScope
from torch import Tensor

from mmfewshot_ext.datasets.readers import Coco20i, Pascal5i
from mmfewshot_ext.engine.checkpoints.checkpoint import (
    read_checkpoint,
    read_tensors,
    write_checkpoint,
)
from mmfewshot_ext.engine.checkpoints.weights import load_state, weight_options
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.settings import build_reader, model_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, check_replaceable
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.models.heads import BaseLearnerHead
from mmfewshot_ext.registry import MODELS, SCOPE
from mmfewshot_ext.structures import Provenance

Rules = Sequence[tuple[str, str]]

BACKBONE: Rules = [(r"layer0\.", "backbone.stem."), (r"(layer[1-4]\.)", r"backbone.\1")]
PROTOTYPE_DECODER: Rules = [
    (r"down_query\.", "meta_decoder.reduce_query."),
    (r"down_supp\.", "meta_decoder.reduce_support."),
    (r"init_merge\.", "meta_decoder.merge."),
]
ENSEMBLE: Rules = [
    (r"gram_merge\.weight", "ensemble.g"),
    (r"cls_merge\.weight", "ensemble.c"),
    (r"kshot_rw\.(\d)", r"ensemble.shot_net.\1"),
]
META_LEARNER: Rules = [
    *ENSEMBLE,
    *PROTOTYPE_DECODER,
    (r"ASPP_meta\.layer6_", "meta_decoder.aspp."),
    (r"res1_meta\.", "meta_decoder.fuse."),
    (r"res2_meta\.", "meta_decoder.residual."),
    (r"cls_meta\.", "meta_decoder.classifier."),
]
PFENET: Rules = [
    *BACKBONE,
    *PROTOTYPE_DECODER,
    (r"alpha_conv\.", "meta_decoder.pass_down."),
    (r"beta_conv\.", "meta_decoder.refine."),
    (r"inner_cls\.", "meta_decoder.aux_classifiers."),
    (r"res1\.", "meta_decoder.fuse."),
    (r"res2\.", "meta_decoder.residual."),
    (r"cls\.", "meta_decoder.classifier."),
]
HSNET_BLOCKS = {
    "layer2": "squeeze.0",
    "layer3": "squeeze.1",
    "layer4": "squeeze.2",
    "layer4to3": "mix.0",
    "layer3to2": "mix.1",
}
HSNET: Rules = [
    (r"backbone\.", "backbone.net."),
    *(
        (rf"hpn_learner\.encoder_{theirs}\.{layer}", f"{ours}.{unit}.{part}")
        for theirs, ours in HSNET_BLOCKS.items()
        for unit in range(3)
        for layer, part in (
            (rf"{3 * unit}\.conv1\.", "query_conv."),
            (rf"{3 * unit}\.conv2\.", "support_conv."),
            (rf"{3 * unit + 1}\.", "norm."),
        )
    ),
    (r"hpn_learner\.decoder1\.", "decoder."),
    (r"hpn_learner\.decoder2\.0\.", "decoder.5."),
    (r"hpn_learner\.decoder2\.2\.", "decoder.7."),
]


def _psp_rules(pools: str, head: str, target: str) -> Rules:
    return [
        (rf"{pools}\.features\.(\d)\.1\.", rf"{target}.psp_modules.\1.1.conv."),
        (rf"{pools}\.features\.(\d)\.2\.", rf"{target}.psp_modules.\1.1.bn."),
        (rf"{head}\.0\.", f"{target}.bottleneck.conv."),
        (rf"{head}\.1\.", f"{target}.bottleneck.bn."),
        (rf"{head}\.4\.", f"{target}.conv_seg."),
    ]


def _hdmnet_rules() -> Rules:
    """Each part of the transformer is numbered by its scale, which the patterns capture."""
    encoder = r"down_sample_layers\.(\d)"
    blocks = {
        rf"{encoder}\.1": r"scales.\1.encoder.1",
        rf"{encoder}\.2": r"scales.\1.encoder.2",
        r"match_layers\.(\d)\.0": r"scales.\1.matching",
    }
    in_a_block = {
        "norm1": "norm",
        "attn.attn.linear_q": "query",
        "attn.attn.linear_k": "key",
        "attn.attn.linear_v": "value",
        "attn.attn.linear_o": "output",
        "attn.sr": "pool",
        "attn.norm": "pool_norm",
        "norm2": "feed_norm",
        "ffn.layers": "feed",
    }
    parts = {
        rf"{encoder}\.0\.projection": r"scales.\1.embed",
        rf"{encoder}\.0\.norm": r"scales.\1.encoder.0",
        rf"{encoder}\.3": r"scales.\1.encoder.3",
        r"match_layers\.(\d)\.1\.conv": r"scales.\1.join.conv",
        r"match_layers\.(\d)\.1\.bn": r"scales.\1.join.norm",
        r"parse_layers\.(\d)\.4": r"scales.\1.refine.narrow.conv",
        r"parse_layers\.(\d)\.5": r"scales.\1.refine.narrow.norm",
        r"cls\.4": "classifier.narrow",
    }
    for block, our_block in blocks.items():
        for part, our_part in in_a_block.items():
            parts[rf"{block}\.{re.escape(part)}"] = f"{our_block}.{our_part}"
    for number, layer in enumerate(("widen.conv", "widen.norm", "mix.conv", "mix.norm")):
        parts[rf"parse_layers\.(\d)\.{number}"] = rf"scales.\1.refine.{layer}"
        parts[rf"cls\.{number}"] = f"classifier.{layer}"
    return [
        *BACKBONE,
        *ENSEMBLE,
        *_psp_rules("ppm", "cls", "base_learner"),
        (r"base_learnear\.2\.", "base_learner.conv_seg."),
        (r"down_query\.", "reduce_query."),
        (r"down_supp\.", "reduce_support."),
        (r"query_merge\.", "merge_query."),
        (r"supp_merge\.", "merge_support."),
        *((rf"transformer\.mix_transformer\.{part}\.", f"{ours}.") for part, ours in parts.items()),
    ]


HDMNET = _hdmnet_rules()


def _renamed(path: PathLike, out: PathLike, rules: Rules, kind: str) -> dict[str, Tensor]:
    check_outputs([out], [path])
    check_replaceable(out, "a checkpoint of this package", read_checkpoint)
    contents = read_tensors(path)
    state = {}
    for key, value in contents.get("state_dict", contents).items():
        key = str(key).removeprefix("module.")
        # BAM's stage 1 files repeat the backbone, and HSNet's keep ImageNet's unused classifier.
        if key.startswith(("encoder.", "backbone.fc.")):
            continue
        rule = next((rule for rule in rules if re.match(rule[0], key)), None)
        if rule is None:
            raise FewShotError(f"{path} is not {kind}: it has the key {key}")
        state[re.sub(*rule, key, count=1)] = value
    return state


def convert_bam(source: PathLike, out: PathLike, fold: int, stage_1: bool = False) -> None:
    """A ResNet model of chunbolang/BAM, or its stage 1. Its width tells PASCAL-5i from COCO-20i."""
    if stage_1:
        kind = "BAM's stage 1"
        rules = [*BACKBONE, *_psp_rules("ppm", "cls", "decode_head")]
    else:
        kind = "a BAM model"
        base_learner = _psp_rules(r"learner_base\.0", r"learner_base\.1", "base_learner")
        rules = [*BACKBONE, *META_LEARNER, *base_learner]
    _convert_with_base_learner(source, out, fold, rules, kind, stage_1)


def convert_hdmnet(source: PathLike, out: PathLike, fold: int) -> None:
    """A ResNet model of Pbihao/HDMNet. Its width tells PASCAL-5i from COCO-20i."""
    _convert_with_base_learner(source, out, fold, HDMNET, "an HDMNet model", stage_1=False)


def _convert_with_base_learner(
    source: PathLike, out: PathLike, fold: int, rules: Rules, kind: str, stage_1: bool
) -> None:
    head = "decode_head" if stage_1 else "base_learner"
    state = _renamed(source, out, rules, kind)
    readers = {
        len(reader.base_ids) + 1: reader for reader in (Pascal5i(fold=fold), Coco20i(fold=fold))
    }
    reader = readers.get(len(state.get(f"{head}.conv_seg.bias", ())))
    if reader is None or "backbone.layer4.0.conv1.weight" not in state:
        raise FewShotError(f"{source} is not {kind} on a ResNet, for PASCAL-5i or COCO-20i")

    kernel = f"{head}.bottleneck.conv.weight"
    in_channels = state[f"{head}.psp_modules.0.1.conv.weight"].shape[1]
    parts = BaseLearnerHead.split_kernel(state[kernel], in_channels)
    state[kernel], state[f"{head}.pyramid_weight"] = parts
    for key, value in state.items():  # 1 x 1 convolutions over one cell
        if key.startswith("ensemble.") and value.ndim == 4:
            state[key] = value.flatten(1) if "shot_net" in key else value.flatten()
    num_shots = None if stage_1 else len(state.get("ensemble.shot_net.2.bias", [0]))
    rules_used = {} if stage_1 else {"trained_min_pixels": 2048, "drop_novel_images": True}
    names = reader.names(reader.base_ids)
    provenance = Provenance(reader.name, fold, names, num_shots, rules_used)
    write_checkpoint(out, {"state_dict": state}, provenance)


def convert_baseline(
    method: str, source: PathLike, out: PathLike, fold: int, dataset: str = "pascal-5i"
) -> str:
    """Convert a ResNet-50 model of Jia-Research-Lab/PFENet or of juhongm999/hsnet.

    Args:
        method: ``"pfenet"`` or ``"hsnet"``.
        source: The authors' file.
        out: The checkpoint to write.
        fold: The fold that it was trained on. The file does not say.
        dataset: ``"pascal-5i"`` or ``"coco-20i"``. The file does not say this either.

    Returns:
        The name of the config that tests the checkpoint as its authors do.
    """
    name, rules = {"pfenet": ("PFENet", PFENET), "hsnet": ("HSNet", HSNET)}[method]
    config = f"{method}_r50-released_{dataset}"
    cfg = load_config(config, {"fold": fold})
    reader: Any = build_reader(cfg, testing=False)
    kind = f"{name} on ResNet-50"
    state = _renamed(source, out, rules, kind)
    with DefaultScope.overwrite_default_scope(SCOPE):
        model = MODELS.build(model_config(cfg))
    try:
        load_state(model, state, source)
    except FewShotError as error:
        raise FewShotError(
            f"{source} is not {kind}: {str(error).rpartition('model: ')[2]}"
        ) from error
    details = {"trained_min_pixels": cfg.min_pixels, "drop_novel_images": False}
    if points := cfg.test_dataloader.dataset.get("min_grid_points"):
        details["trained_min_grid_points"] = points
    names = reader.names(reader.base_ids)
    provenance = Provenance(reader.name, fold, names, 1, details, weight_options(cfg))
    write_checkpoint(out, {"state_dict": model.state_dict()}, provenance)
    return config


def convert_relation_net(encoder: PathLike, head: PathLike, out: PathLike) -> None:
    """The two miniImageNet files of floodsung/LearningToCompare_FSL."""

    def blocks(target: str, count: int) -> list[tuple[str, str]]:
        return [
            (rf"layer{block + 1}\.{place}\.", f"{target}.blocks.{block}.{layer}.")
            for block in range(count)
            for place, layer in enumerate(("conv", "norm"))
        ]

    head_rules = [*blocks("head", 2), (r"fc1\.", "head.fc.0."), (r"fc2\.", "head.fc.2.")]
    state = _renamed(encoder, out, blocks("backbone", 4), "Relation Network's encoder")
    state |= _renamed(head, out, head_rules, "Relation Network's head")
    for key in [key for key in state if key.endswith("running_mean")]:  # newer than the files
        state.setdefault(key.replace("running_mean", "num_batches_tracked"), torch.tensor(0))
    # The files record neither their classes nor their shots.
    options = weight_options(load_config("relation-net_conv4-released_mini-imagenet"))
    provenance = Provenance("miniImageNet", None, [], model_options=options)
    write_checkpoint(out, {"state_dict": state}, provenance)
