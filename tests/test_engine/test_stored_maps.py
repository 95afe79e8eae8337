"""Training on a fixed number of views, whose maps are kept, and on queries that lack the class."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_weights, command, dataset_of, last_error, train
from torch import nn

from mmfewshot_ext.models.backbones import TimmResNet
from mmfewshot_ext.models.fast.map_store import MapStore

FEW_VIEWS = {"train_dataloader.dataset.num_views": 2, "train_dataloader.batch_size": 8}


@pytest.mark.parametrize("config", ["pspnet_shapes", "dbam_shapes", "pfenet_shapes"])
def test_the_backbone_runs_once_a_view_and_no_result_depends_on_it(
    config, stage_1, tmp_path, monkeypatch
):
    passes, forward = [], TimmResNet.forward
    monkeypatch.setattr(TimmResNet, "forward", lambda *given: passes.append(1) or forward(*given))
    options = {**FEW_VIEWS, "reader.num_images": 12, "default_hooks.checkpoint.interval": 3}
    if config == "pspnet_shapes":
        options["model.backbone.frozen"] = True
    elif config == "pfenet_shapes":
        options["skip_rare_classes"] = True
    else:
        options |= dict(base_checkpoint=stage_1, trust_base_checkpoint=True)

    kept = train(config, tmp_path / "kept", steps=5, **options)
    assert 0 < len(passes) <= 2 * 12
    passes.clear()
    not_kept = train(config, tmp_path / "none", steps=5, train_cfg__maps_gb=0, **options)
    assert len(passes) == 5 * 8 * (1 if config == "pspnet_shapes" else 2)
    assert_same_weights(kept, not_kept)
    resume = "--resume", tmp_path / "kept/iter_3.pth"
    assert_same_weights(kept, train(config, tmp_path / "resumed", *resume, steps=5, **options))


class Doubling(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("factor", torch.tensor(2.0))

    def forward(self, images):
        return (self.factor * images,)


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), max_size=6), st.integers(0, 7))
def test_a_store_gives_each_image_its_own_maps_within_its_memory(batches, room):
    images = torch.zeros(6, 3, 4, 4)
    images.view(6, -1)[range(6), range(6)] = 1  # the same values, in other places
    backbone = Doubling()
    store = MapStore(backbone, room * images[0].half().nbytes)
    for number, batch in enumerate(batches):
        if number == 3:
            backbone.factor += 1
        with store:
            assert torch.equal(backbone(images[batch])[0], backbone.factor * images[batch])
        assert store.used_bytes <= store.max_bytes and "forward" not in vars(backbone)


def test_a_store_lets_a_gradient_through():
    backbone, images = Doubling(), torch.ones(1, 3, 2, 2, requires_grad=True)
    with MapStore(backbone, 1000):
        backbone(images.detach())
        backbone(images)[0].sum().backward()
    assert images.grad.eq(2).all()


def test_a_share_of_the_queries_lacks_the_class():
    plain = dataset_of("dbam_shapes", "train")
    dataset = dataset_of("dbam_shapes", "train", train_dataloader__dataset__absent_share=0.25)
    absent = []
    for index in range(1000):
        episode, usual = dataset.episode(0, index), plain.episode(0, index)
        (query,) = episode.queries
        shown = dataset.areas[query.image]
        assert episode.supports == usual.supports
        assert set(shown).isdisjoint(dataset.reader.novel_ids)
        if episode != usual:
            assert query.class_id not in shown
            absent.append(index)
    assert len(absent) == pytest.approx(250, abs=40)
    assert not np.any(dataset[0, absent[0]]["query_labels"][0] == 1)


@pytest.mark.parametrize("key", ["num_views=2", "absent_share=0.1"])
def test_a_test_refuses_the_options_of_training(key, dbam, tmp_path, capsys):
    line = "test", "dbam_shapes", dbam, "--work-dir", tmp_path
    assert command(*line, "--cfg-options", f"test_dataloader.dataset.{key}") == 1
    assert key.partition("=")[0] in last_error(capsys)
