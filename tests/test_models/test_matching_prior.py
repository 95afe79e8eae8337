"""The prior of the shipped DBAM, its learnt metric, and the loss on overlap."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_weights, command, model_of, train, write_tiny_dinov2_dbam

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.models.layers.part_whitening import PartWhitening
from mmfewshot_ext.models.losses import SoftIoULoss
from mmfewshot_ext.models.segmentors import DenseMatchingSegmentor


@given(st.integers(0, 1000), st.floats(0, 10))
def test_whitened_cosines_are_those_of_the_inverse_covariance(seed, strength):
    generator = torch.Generator().manual_seed(seed)
    cells = torch.randn(40, 6, generator=generator) * torch.arange(1.0, 7.0)
    areas = torch.rand(40, generator=generator)
    whitening = PartWhitening(6, strength)
    torch.testing.assert_close(whitening(cells), F.normalize(cells))
    whitening.learn(whitening.covariance(cells, areas)[None])

    covariance = torch.cov(cells.T, correction=0, aweights=areas)
    metric = torch.linalg.inv(torch.eye(6) + strength * covariance / covariance.diagonal().mean())
    products = cells @ metric @ cells.T
    lengths = products.diagonal().sqrt()
    cosines = whitening(cells) @ whitening(cells).T
    torch.testing.assert_close(cosines, products / lengths / lengths[:, None], atol=1e-4, rtol=0)


def episode(size=70):
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    masks = torch.zeros(1, size, size, dtype=torch.uint8)
    masks[:, 10:50, 20:] = 1
    return images[:1], masks, images[1:]


@torch.no_grad()
def test_without_training_the_prior_is_the_patch_matcher(tmp_path):
    config = write_tiny_dinov2_dbam(tmp_path)
    model = model_of(config, {"model.prior.whitening": 0}).train()
    matcher = DenseMatchingSegmentor(dict(type="mmfewshot_ext.Conv4"))
    matcher.backbone = model.backbone
    support, masks, query = episode()
    outputs = model.compare([model.encode_support(support, masks)], model.encode_query(query))
    scores, _ = matcher.matcher.score(
        matcher.encode_support(support, masks), matcher.encode_query(query)
    )
    margin = matcher.matcher.margin(scores, scores.max()).flatten()
    torch.testing.assert_close(
        outputs["prior"].flatten(), (3 * margin).sigmoid(), atol=1e-3, rtol=0
    )


def test_a_crop_that_loses_the_object_gives_a_finite_loss(tmp_path):
    model = model_of(write_tiny_dinov2_dbam(tmp_path)).train()
    support, masks, query = episode()
    losses = model.loss(
        support_images=support[None],
        support_labels=0 * masks[None],
        query_images=query[None],
        query_labels=masks[None],
        class_indices=torch.zeros(1, 1, dtype=torch.long),
    )
    assert all(value.isfinite() for value in losses.values())
    assert model.prior.whitening.projection.isfinite().all()


def test_the_recipe_resumes_exactly_exports_and_can_tune_its_backbone(tmp_path):
    config = write_tiny_dinov2_dbam(tmp_path)
    first = train(config, tmp_path / "first", "--stage-1", steps=1)
    options = dict(base_checkpoint=first, default_hooks__checkpoint__interval=2, steps=3)
    unbroken = train(config, tmp_path / "a", **options)
    resumed = train(config, tmp_path / "b", "--resume", tmp_path / "a/iter_2.pth", **options)
    assert_same_weights(unbroken, resumed)
    assert command("export", config, unbroken, "--out", tmp_path / "onnx") == 0

    tuned = train(config, tmp_path / "c", **options, model__backbone__frozen=False)
    key = "backbone.net.blocks.1.attn.qkv.weight"
    before, after = (read_checkpoint(path).state_dict[key] for path in (first, tuned))
    assert after.isfinite().all() and not torch.equal(before, after)


def test_the_loss_on_overlap_pools_the_batch_and_ignores_255():
    truth = torch.tensor([[[1, 1, 1, 255]], [[0, 0, 1, 0]]])
    marked = torch.tensor([[[1, 1, 0, 1]], [[1, 0, 1, 0]]])
    logits = 50.0 * torch.stack([1 - marked, marked], dim=1)
    assert SoftIoULoss(smoothing=0)(logits, truth).item() == pytest.approx(1 - 3 / 5)


def test_a_tensor_that_a_subclass_adds_to_its_shots_reaches_the_support():
    learner = model_of("dbam_shapes").meta_learner.eval()
    images, masks, _ = episode()
    shots = [dict(shot, mine=torch.ones(3)) for shot in learner.encode_shots(images, masks)]
    support = learner.merge_shots(2 * shots)
    assert set(support) == {"prototype", "area", "cells", "owners", "mine"}
    assert support["mine"].shape == (2, 3)
