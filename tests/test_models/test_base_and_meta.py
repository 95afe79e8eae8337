import copy

import pytest
import torch
from support import dataset_of, model_of

from mmfewshot_ext.engine.checkpoints.weights import load_for_inference
from mmfewshot_ext.engine.config.catalog import load_config

close = torch.testing.assert_close
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def batch_for(model, shots=1):
    dataset = dataset_of("dbam_shapes", "train", num_shots=shots)
    return model.data_preprocessor(dataset.collate([dataset[0, index] for index in range(3)]))


@pytest.fixture
def trained(dbam):
    model = model_of("dbam_shapes")
    load_for_inference(model, load_config("dbam_shapes"), dbam)
    return model.eval()


@torch.no_grad()
def test_an_untrained_sem_equals_bam():
    bam = model_of("dbam_shapes", {"model.ensemble.attention": None}).eval()
    bam.ensemble.g.data, bam.ensemble.c.data = torch.tensor([[1.2, 0.7], [0.6, 0.4]])
    sem = model_of("dbam_shapes").eval()
    sem.load_state_dict(bam.state_dict(), strict=False)
    batch = batch_for(bam)
    close(sem(**batch), bam(**batch), rtol=0, atol=0)


@pytest.mark.parametrize("fusion", ["residual", "concat"])
@pytest.mark.parametrize("shots", [1, 3])
def test_trainable_parts_learn_and_frozen_parts_do_not_change(shots, fusion):
    model = model_of("dbam_shapes", {"num_shots": shots, "model.ensemble.attention.fusion": fusion})
    # From their initial values, g and c hide psi from the decision.
    model.ensemble.g.data, model.ensemble.c.data = torch.tensor([[1.2, 0.7], [0.6, 0.4]])
    if shots > 1:
        model.ensemble.shot_net[0].bias.data.fill_(1)  # two units can both start dead
    before = copy.deepcopy(model.state_dict())
    trainable = {name: p for name, p in model.train().named_parameters() if p.requires_grad}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    batch = batch_for(model, shots)
    for _ in range(2):  # the first step moves the residual's projection off zero
        optimizer.zero_grad()
        model.parse_losses(model(**batch, mode="loss"))[0].backward()
        optimizer.step()
    assert {name.split(".")[0] for name in trainable} == {"meta_decoder", "ensemble"}
    assert [name for name, p in trainable.items() if not p.grad.abs().max() > 0] == []
    frozen = {name: value for name, value in model.state_dict().items() if name not in trainable}
    close(frozen, {name: before[name] for name in frozen}, rtol=0, atol=0)


def test_pfom_trains_the_mid_features_only(trained):
    trained.train()(**batch_for(trained), mode="loss")["loss_pfom"].backward()
    moved = {name for name, p in trained.named_parameters() if p.grad is not None and p.grad.any()}
    assert moved == {f"meta_decoder.reduce_{role}.0.weight" for role in ("query", "support")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("case", ["ignored labels", "lost object", "empty prediction"])
def test_degenerate_batches_stay_finite(case, amp, device):
    model = model_of("dbam_shapes", {"num_shots": 2}).to(device).train()
    batch = batch_for(model, 2)
    if case == "empty prediction":
        model.meta_decoder.classifier[-1].bias.data = torch.tensor([50.0, -50], device=device)
    else:
        for key in ("support_labels", "query_labels"):
            batch[key].fill_(255 if case == "ignored labels" else 0)
    with torch.autocast(device, enabled=amp):
        loss, _ = model.parse_losses(model(**batch, mode="loss"))
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("amp", [False, True])
def test_stage_1_stays_finite_on_ignored_labels(amp):
    model, dataset = model_of("pspnet_shapes"), dataset_of("pspnet_shapes", "train")
    batch = model.data_preprocessor(dataset.collate([dataset[0, 0], dataset[0, 1]]), True)
    for sample in batch["data_samples"]:
        sample.gt_sem_seg.data.fill_(255)
    with torch.autocast("cpu", enabled=amp):
        loss, _ = model.parse_losses(model(**batch, mode="loss"))
    loss.backward()
    assert loss == 0
    assert all(p.grad.isfinite().all() for p in model.parameters())


@torch.no_grad()
def test_order_and_empty_shots_do_not_matter():
    model = model_of("dbam_shapes", {"num_shots": 3}).eval()
    batch = batch_for(model, 3)
    images, masks = batch["support_images"][0], batch["support_labels"][0]
    query = model.encode_query(batch["query_images"][:, 0])
    expected = model.match(model.encode_support(images, masks), query)
    images, masks = images[[2, 0, 1, 1]], masks[[2, 0, 1, 1]]
    masks[3] = 0
    close(model.match(model.encode_support(images, masks), query), expected)


@torch.no_grad()
@pytest.mark.parametrize("change", ["load", "in place", "through data"])
def test_folded_weights_do_not_outlive_their_source(change):
    model, other = model_of("dbam_shapes").eval(), model_of("dbam_shapes").eval()
    batch = batch_for(model)
    model(**batch)
    if change == "load":
        model.load_state_dict(other.state_dict())
    else:
        for mine, theirs in zip(model.parameters(), other.parameters(), strict=True):
            (mine if change == "in place" else mine.data).copy_(theirs)
        if change == "through data":  # as mmengine's EMA hook does, before a loop's `eval()`
            model.eval()
    close(model(**batch), other(**batch), rtol=0, atol=0)


@torch.no_grad()
@pytest.mark.parametrize("corner", [(0, 0), (140, 150), (270, 20)])
def test_the_prior_s_features_equal_a_whole_masked_pass(corner):
    backbone = {"model.backbone.model_name": "resnet26", "model.base_learner": None}
    model = model_of("dbam_shapes", backbone | {"model.ensemble": None, "model.loss_pfom": None})
    for module in model.backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.5), module.bias.uniform_(-0.5, 0.5)
    image, mask = torch.randn(1, 3, 305, 305), torch.zeros(1, 1, 305, 305)
    mask[..., corner[0] : corner[0] + 30, corner[1] : corner[1] + 20] = 1
    small = mask[..., ::8, ::8]
    whole = model.backbone.stages()[-1](model.backbone(image)[3] * small)
    [(features, inside)] = model.meta_learner.maps(image).masked_last(mask)
    assert inside.numel() < small.numel() / 4
    close(features[:, inside > 0], whole[0][:, small[0, 0] > 0], rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_any_backbone_of_feature_maps_works():
    backbone = dict(type="mmpretrain.MobileNetV2", widen_factor=0.25, out_indices=(0, 1, 2, 3))
    options = {
        "model.backbone": dict(backbone, _delete_=True),
        "model.base_learner.in_channels": 16,
        "model.meta_decoder.in_channels": 16,
        "model.ensemble.in_channels": 8,
    }
    model = model_of("dbam_shapes", options).eval()
    assert model(**batch_for(model))[0].shape == (1, 2, 25, 25)


@pytest.mark.cuda
@torch.no_grad()
def test_cuda_agrees_with_the_cpu(trained, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    expected = trained(**batch_for(trained))
    trained.cuda()
    close(trained(**batch_for(trained)), expected, check_device=False, rtol=1e-3, atol=1e-3)
