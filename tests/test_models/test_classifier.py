import copy
import subprocess
import sys

import pytest
import torch
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from support import model_of

from mmfewshot_ext.engine.checkpoints.weights import load_for_inference
from mmfewshot_ext.engine.config.catalog import load_config

close = torch.testing.assert_close
LABELS = torch.tensor([0, 0, 1, 2, 2, 2])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@torch.no_grad()
@pytest.mark.parametrize("transductive", [False, True])
def test_only_transductive_results_depend_on_other_queries(transductive):
    model = model_of("csam_shapes", {"transductive": transductive}).eval()
    before = copy.deepcopy(model.state_dict())
    support, queries = (
        model.encode_support(torch.randn(6, 3, 28, 28), LABELS),
        torch.randn(5, 3, 28, 28),
    )
    together = model.match(support, model.encode_query(queries))[:2]
    apart = model.match(support, model.encode_query(queries[:2]))
    assert torch.allclose(together, apart, atol=1e-6) != transductive
    close(model.state_dict(), before, rtol=0, atol=0)


@torch.no_grad()
def test_a_class_is_the_mean_of_its_shots():
    model, images = model_of("csam_shapes").eval(), torch.randn(6, 3, 28, 28)
    features = model.encode_query(images)["features"]
    expected = torch.stack([features[label == LABELS].mean(0) for label in range(3)])
    close(model.encode_support(images, LABELS)["classes"], expected)


@pytest.mark.parametrize(
    ("backbone", "neck"),
    [
        (
            dict(
                type="ResNet", depth=18, num_stages=1, strides=[1], dilations=[1], out_indices=[0]
            ),
            64,
        ),
        (dict(type="VisionTransformer", arch="deit-tiny", img_size=32), None),
    ],
)
def test_takes_mmpretrain_backbones(backbone, neck):
    options = {
        "model.backbone": dict(backbone, _scope_="mmpretrain", _delete_=True),
        "model.neck": neck and dict(type="CSAMNeck", in_channels=neck),
        "model.head": dict(type="PrototypicalHead", _delete_=True),
    }
    model = model_of("csam_shapes", options).eval()
    model.init_weights()
    images = torch.randn(6, 3, 32, 32)
    logits = model.match(model.encode_support(images, LABELS), model.encode_query(images))
    assert logits.shape == (6, 3)
    assert logits[2].argmax() == 1  # its class's only shot


def test_csam_trains_inside_a_stock_image_classifier():
    necks = [
        dict(type="mmfewshot_ext.CSAMNeck", in_channels=512),
        dict(type="GlobalAveragePooling"),
    ]
    model = MODELS.build(
        dict(
            type="ImageClassifier",
            _scope_="mmpretrain",
            backbone=dict(type="ResNet", depth=18),
            neck=necks,
            head=dict(type="LinearClsHead", in_channels=512, num_classes=2),
        )
    )
    images, samples = (
        torch.randn(4, 3, 64, 64),
        [DataSample().set_gt_label(i % 2) for i in range(4)],
    )
    optimizer, losses = torch.optim.Adam(model.neck.parameters(), lr=0.01), []
    model.backbone.requires_grad_(False)
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(model(images, samples, mode="loss")["loss"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(parameter.grad.any() for parameter in model.neck.parameters())


@pytest.mark.parametrize("order", [("csam", "pspnet"), ("pspnet", "csam")])
def test_both_tasks_run_in_one_process(order, tmp_path):
    steps = ["--cfg-options", "train_cfg.max_iters=2"]
    calls = [f"assert not main({['train', f'{name}_shapes', *steps]})" for name in order]
    calls.append(f"assert not main({['train', 'dbam_shapes', *steps]})")
    test = ["test", "csam_shapes", "work_dirs/csam_shapes", "--cfg-options", "num_episodes=3"]
    calls.append(f"assert not main({test})")
    program = "\n".join(["from mmfewshot_ext.cli import main", *calls])
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("accuracy: ")


@pytest.mark.cuda
@torch.no_grad()
def test_cuda_agrees_with_the_cpu(csam, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, images = model_of("csam_shapes").eval(), torch.randn(6, 3, 28, 28)
    load_for_inference(model, load_config("csam_shapes"), csam)
    logits = [
        model.to(device).match(model.encode_support(x, LABELS), model.encode_query(x)).cpu()
        for device, x in (("cpu", images), ("cuda", images.cuda()))
    ]
    close(*logits, rtol=1e-3, atol=1e-3)
