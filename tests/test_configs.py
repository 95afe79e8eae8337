"""The contract that every shipped config keeps."""

import ast

import numpy as np
import pytest
import torch
import yaml
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from mmengine.structures import PixelData
from mmpretrain.structures import DataSample
from mmseg.structures import SegDataSample
from support import ROOT, model_of

from mmfewshot_ext.datasets.pipeline import Pipeline
from mmfewshot_ext.engine.checkpoints.stage_1 import stage_1_config
from mmfewshot_ext.engine.config.catalog import load_config, shipped_configs
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.engine.config.settings import build_reader, model_config
from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.models.segmentors import FewShotSegmentor

CONFIGS = shipped_configs()
WITHOUT_DATA = [name for name in CONFIGS if "reader" not in load_config(name)]
PRETRAINING = [name for name in CONFIGS if name.endswith("-pretrain")]  # see test_pretraining.py


@pytest.fixture(scope="module")
def passed_steps():
    """Many configs differ only in their data, and on made-up images would take the same steps."""
    return set()


def what_steps_depend_on(cfg):
    dataset = cfg.test_dataloader.dataset
    parts = [model_config(cfg), cfg.default_scope, dataset.type, dataset.pipeline]
    if cfg.get("train_cfg"):
        parts.append(cfg.optim_wrapper)
    if "decode_head" in cfg.model:  # whose width is checked against the reader
        parts.append(cfg.filename)
    return repr(parts)


def small_batch(cfg, model):
    """Two episodes, or two images for stage 1, through the config's own test pipeline."""
    rng = np.random.default_rng(0)
    pipeline = Pipeline(cfg.test_dataloader.dataset.pipeline, "mmseg")
    loaded = pipeline({"img": rng.integers(0, 256, (90, 80, 3), np.uint8)})
    shape = loaded["img"].shape
    if cfg.test_dataloader.dataset.type == "ClsEpisodeDataset":
        labels = torch.tensor([[0, 1], [0, 1]])
    else:
        shape = (56, 56, 3) if "dinov2" in cfg.filename else (41, 41, 3)
        labels = torch.zeros(2, 1, *shape[:2], dtype=torch.uint8)
        labels[..., 8:30, 10:] = 1
    images = torch.from_numpy(rng.integers(0, 256, (2, *labels.shape[:2], *shape), np.uint8))
    if hasattr(model, "decode_head"):
        meta = dict(img_shape=shape[:2], ori_shape=shape[:2])
        samples = [
            SegDataSample(gt_sem_seg=PixelData(data=x.long()), metainfo=meta) for x in labels
        ]
        return {"inputs": list(images[0, :, 0].movedim(-1, 1)), "data_samples": samples}
    batch = dict(support_images=images[0], support_labels=labels, query_images=images[1])
    classes = labels if labels.ndim == 2 else torch.tensor([[0], [1]])
    return dict(batch, query_labels=labels, class_indices=classes)


def assert_only_the_right_parts_changed(cfg, model, before):
    frozen = [f"backbone.blocks.{i}." for i in range(cfg.model.backbone.get("frozen_blocks", 0))]
    if cfg.model.backbone.get("frozen") or isinstance(model, FewShotSegmentor):
        frozen = ["backbone.", "base_learner."]
    after = model.state_dict()
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    weights = dict(model.named_parameters())
    if cfg.model.get("batch_statistics"):  # which asks for the running statistics to move
        changed &= set(weights)
    assert not [key for key in changed if key.startswith(tuple(frozen))]
    trained = {name for name in weights if not name.startswith(tuple(frozen))}
    assert trained == {name for name in weights if weights[name].requires_grad}
    # Behind a layer that starts at zero, a weight's first gradient is zero too.
    assert {name for name in trained if weights[name].grad.abs().max() > 1e-3} <= changed
    assert changed & trained


@pytest.mark.parametrize("name", WITHOUT_DATA)
def test_a_config_with_no_dataset_serves_inference(name):
    options = {"model.backbone.pretrained": False, "model.backbone.depth": 1}
    ready = ReadyModel(load_config(name, options), None)
    loaded = ready.pipeline({"img": np.full((90, 80, 3), 100, np.uint8)})
    with torch.no_grad():
        (encoded,) = ready.model.encode_loaded([loaded], as_support=False)
    assert encoded and all(tensor.isfinite().all() for tensor in encoded.values())


@pytest.mark.parametrize("name", sorted(CONFIGS.keys() - {*WITHOUT_DATA, *PRETRAINING}))
def test_builds_trains_and_predicts(name, passed_steps):
    cfg = load_config(name)
    checked_config(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        build_reader(cfg, testing=True)
        if cfg.get("train_cfg"):
            Pipeline(cfg.train_dataloader.dataset.pipeline, "mmseg")
    steps = what_steps_depend_on(cfg)
    if steps not in passed_steps:
        assert_trains_and_predicts(cfg, model_of(name))
        passed_steps.add(steps)


def assert_trains_and_predicts(cfg, model):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        batch = small_batch(cfg, model)
        if cfg.get("train_cfg"):
            optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
            optimizer.zero_grad = lambda: None  # so that the gradients can be read
            before = {key: value.clone() for key, value in model.state_dict().items()}
            assert model.train().train_step(batch, optimizer)["loss"].isfinite()
            assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
            assert_only_the_right_parts_changed(cfg, model, before)
    with torch.no_grad():
        predictions = model.eval().test_step(batch)
    if hasattr(model, "decode_head"):
        assert len(predictions) == 2
        assert predictions[0].seg_logits.data.shape[0] == len(build_reader(cfg, False).base_ids) + 1
    elif isinstance(model, FewShotSegmentor):
        assert [type(sample) for sample in predictions] == [SegDataSample] * 2
        assert predictions[0].pred_sem_seg.shape == batch["query_labels"].shape[2:]
        assert predictions[0].seg_logits.data.isfinite().all()
    else:
        assert [type(sample) for sample in predictions] == [DataSample] * 4
        assert predictions[0].pred_score.shape == (2,)
        assert predictions[0].pred_score.isfinite().all()


@pytest.mark.parametrize(
    "name", [name for name in CONFIGS if name.startswith(("bam", "dbam", "meta"))]
)
def test_stage_2_fits_its_stage_1(name):
    cfg = load_config(name)
    if not cfg.base_config:
        assert "released" in name
        return
    base = load_config(cfg.base_config)

    def shape_of(part):
        kind = part["type"].removeprefix("mmfewshot_ext.")
        return {k: v for k, v in part.items() if k not in ("pretrained", "frozen")} | {"type": kind}

    assert shape_of(cfg.model.backbone) == shape_of(base.model.backbone)
    assert shape_of(cfg.model.base_learner or base.model.decode_head) == shape_of(
        base.model.decode_head
    )
    assert str(build_reader(cfg, testing=False)) == str(build_reader(base, testing=False))
    assert stage_1_config(cfg).model == base.model
    assert stage_1_config(cfg).work_dir == f"work_dirs/{cfg.base_config}"


def test_no_config_repeats_another():
    bodies = [ast.dump(ast.parse(path.read_text())) for path in (ROOT / "configs").rglob("*.py")]
    assert len(set(bodies)) == len(bodies)


def test_the_model_index_names_files_that_exist():
    imports = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    models = [m for path in imports for m in yaml.safe_load((ROOT / path).read_text())["Models"]]
    assert {ROOT / path for path in imports} == set(ROOT.glob("configs/*/metafile.yml"))
    for model in models:
        assert CONFIGS[model["Name"]] == (ROOT / model["Config"]).resolve()
        for fold in range(4):
            assert (ROOT / model.get("Weights", ".").format(fold=fold)).exists()
