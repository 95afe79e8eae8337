"""What OpenMMLab's own configs say either takes effect, or stops the command with one line."""

import re

import numpy as np
import pytest
import torch
from mmseg.models.decode_heads import PSPHead
from PIL import Image
from support import command, dataset_of, logged, model_of, score, train, write_config

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.engine.config.settings import model_config
from mmfewshot_ext.registry import DATASETS


def pipeline(*steps, stage="train"):
    return f"{stage}_dataloader = dict(dataset=dict(pipeline=[{', '.join(steps)}]))"


@pytest.mark.parametrize(
    ("base", "line", "named"),
    [
        ("csam", "num_shot = 5", "num_shot has no effect in .* Did you mean num_shots"),
        ("csam", "shots = 5", "Did you mean num_shots"),
        ("dbam", "folds = 2", "Did you mean fold"),
        ("csam", "param_schedulers = []", "Did you mean param_scheduler"),
        ("csam", "max_iters = 5", "Did you mean train_cfg.max_iters"),
        ("csam", "optimizer = dict(type='SGD', lr=1)", "Did you mean optim_wrapper.optimizer"),
        ("csam", "train_pipeline = [dict(type='RandomFlip')]", "train_dataloader.dataset.pipeline"),
        ("csam", "lr_config = dict(policy='step')", "Did you mean param_scheduler"),
        ("csam", "max_epochs = 3", "Did you mean train_cfg.max_epochs"),
        ("csam", "k_shot = 3", "Did you mean num_shots"),
        ("pspnet", "test_pipeline = []", "test_dataloader.dataset.pipeline"),
        ("csam", "default_hooks = dict(checkpoint=dict(save_best='auto'))", "save_best"),
        (
            "csam",
            "optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(bakbone={})))",
            "bakbone ",
        ),
        ("dbam", "load_from = base_checkpoint = 'a.pth'", "base_checkpoint has no effect"),
        ("csam", "fold = 2", "fold has no effect"),
        ("dbam", "num_ways = 2", "num_ways has no effect"),
        ("dbam", "transductive = True", "transductive has no effect"),
        ("pspnet", "num_shots = 5", "num_shots has no effect"),
        ("dbam", "reader = dict(fold=1)\nfold = 2", "fold has no effect"),
        ("pspnet", "data_preprocessor = dict(mean=[0] * 3)", "data_preprocessor"),
        ("csam", "default_hooks = dict(checkpoint=dict(intervall=1))", "checkpoint.intervall"),
        ("csam", "custom_hooks = [dict(type='FreezeNormHook', start=0)]", "custom_hooks.0.start"),
        ("pspnet", "test_evaluator = dict(metric=['mDice'])", "test_evaluator.metric "),
        ("csam", "optim_wrapper = dict(paramwise_cfg=dict(norm_decay=0))", "norm_decay_mult"),
        ("csam", "env_cfg = dict(cudnn_bench=False)", "env_cfg.cudnn_bench"),
        ("csam", "train_dataloader = dict(sampler=dict(type='RepeatAugSampler'))", "sampler"),
        (
            "csam",
            "train_dataloader = dict(sampler=dict(type='DefaultSampler', shuffle=False))",
            "sampler",
        ),
        ("csam", "train_dataloader = dict(batchsize=4)", "train_dataloader.batchsize"),
        ("csam", "train_dataloader = dict(dataset=dict(type='RepeatDataset'))", "dataset.type"),
        ("csam", "model = dict(train_cfg=dict(augments=[]))", "model.train_cfg"),
        ("csam", "model = dict(head=dict(type='RelationHed'))", "model.head.type .* RelationHead"),
        ("csam", "model = dict(backbone=dict(type='ConvNeXt'))", '_scope_="mmpretrain"'),
        (
            "csam",
            "model = dict(data_preprocessor=dict(type='mmpretrain.ClsDataPreprocessor'))",
            "model.data_preprocessor",
        ),
        ("dbam", "model = dict(init_cfg=dict(type='Kaiming'))", "model.init_cfg"),
        ("csam", "train_cfg = dict(max_iters=1e1)", "train_cfg.max_iters must be a whole number"),
        (
            "csam",
            "optim_wrapper = dict(optimizer=dict(lr='1e-3'))",
            "optimizer.lr must be a number",
        ),
        ("csam", "model = dict(sum_shots='no')", "model.sum_shots must be True or False"),
        ("csam", "train_cfg = dict(max_iters=2", r"config.py: SyntaxError.*line 2"),
        ("csam", "num_shots = shots", "NameError: name 'shots'"),
        ("csam", pipeline("dict(type='Normalize', mean=[0], std=[1])"), "model.data_preprocessor"),
        ("pspnet", pipeline("dict(type='LoadAnnotations', reduce_zero_label=True)"), "reduce_zero"),
        (
            "csam",
            pipeline("dict(type='RandomResize', scale=(30, 30), ratio_range=(0.5, 2))"),
            "one size",
        ),
    ],
)
def test_what_cannot_take_effect_stops_with_one_line(base, line, named, tmp_path, capfd):
    config = write_config(tmp_path, f"{base}_shapes", line)
    assert command("train", config, "--work-dir", tmp_path / "work") == 1
    out, err = capfd.readouterr()
    (message,) = err.splitlines()
    assert message.startswith("error: ") and re.search(named, message), message
    assert "Config:" not in out or named == "one size"  # which only the first batch shows
    assert not list(tmp_path.glob("work/*.pth"))


@pytest.mark.parametrize(
    ("parent", "child", "options"),
    [
        ("fold = 0\nreader = dict(fold=fold)", "fold = 1", {}),
        ("max_iters = 5\ntrain_cfg = dict(max_iters=max_iters)", "max_iters = 9", {}),
        (
            "num_shots = 1\ntest_dataloader = dict(dataset=dict(num_shots=num_shots))",
            "num_shots = 5",
            {},
        ),
        (
            "num_shots = 1\ntest_dataloader = dict(dataset=dict(num_shots=num_shots))",
            "",
            {"num_shots": 5},
        ),
    ],
)
def test_a_value_that_a_parent_has_copied_cannot_be_changed_in_silence(
    parent, child, options, tmp_path
):
    write_config(tmp_path, "dbam_shapes", parent)
    (tmp_path / "child.py").write_text(f"_base_ = 'config.py'\n{child}\n")
    with pytest.raises(ValueError, match=f"{parent.split()[0]} has no effect"):
        checked_config(load_config(tmp_path / "child.py", options))


def test_yaml_and_json_may_refer_to_their_base(tmp_path):
    base = "mmfewshot_ext::quickstart/csam_shapes.py"
    (tmp_path / "a.yaml").write_text(
        f"_base_: {base}\nx-len: 3\nnum_shots: {{{{_base_.num_ways}}}}\n"
        "train_cfg:\n  max_epochs: 2\n"
    )
    (tmp_path / "b.json").write_text('{"_base_": "a.yaml",\n\t"num_ways": 3}')
    _, cfg = checked_config(load_config(tmp_path / "b.json"))
    assert (cfg.num_shots, cfg.num_ways, cfg.train_cfg.max_iters) == (5, 3, None)


@pytest.mark.parametrize(
    "base",
    ["mmpretrain::lenet/lenet5_mnist.py", "mmpretrain::arcface/resnet50-arcface_8xb32_inshop.py"],
)
def test_upstream_s_own_habits_are_not_refused(base, tmp_path):
    (tmp_path / "config.py").write_text(f"_base_ = '{base}'\n")
    assert checked_config(load_config(tmp_path / "config.py"))[1].default_scope == "mmpretrain"


def test_the_traceback_can_be_seen(tmp_path):
    with pytest.raises(ValueError, match="Cannot read the config") as raised:
        command("train", write_config(tmp_path, "csam_shapes", "1 / 0"), "--traceback")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_helper_variables_stay_legal(tmp_path):
    lines = (
        "crop_size = (97, 97)\nnorm_cfg = dict(type='SyncBN')\ndataset_type = 'x'\nnum_classes = 3",
        "shots = 3\nnum_shots = shots",
        "max_iters = 5\ntrain_cfg = dict(max_iters=max_iters)",
        "base_lr = {{_base_.optim_wrapper.optimizer.lr}}",
        "data_preprocessor = dict(mean=[1.0, 2.0, 3.0])",
    )
    _, cfg = checked_config(load_config(write_config(tmp_path, "csam_shapes", *lines)))
    assert (cfg.test_dataloader.dataset.num_shots, cfg.train_cfg.max_iters) == (3, 5)
    assert cfg.model.data_preprocessor.mean == [1, 2, 3]


def test_resolving_changes_nothing_and_can_be_repeated():
    cfg = load_config("dbam_shapes", {"fold": 2})
    before = cfg.to_dict()
    _, resolved = checked_config(cfg)
    assert cfg.to_dict() == before
    assert checked_config(resolved)[1].to_dict() == resolved.to_dict()
    assert DATASETS.build(resolved.test_dataloader.dataset).reader.fold == 2


def test_only_a_base_learner_follows_the_data(tmp_path):
    line = "model = dict(_delete_=True, type='MetaLearner', decode_head=dict(num_classes=2))"
    assert model_config(load_config(write_config(tmp_path, "dbam_shapes", line)))[
        "decode_head"
    ] == {"num_classes": 2}
    for name, head in (("dbam", "base_learner"), ("pspnet", "decode_head")):
        cfg = load_config(f"{name}_shapes", {f"model.{head}.num_classes": 21})
        assert model_config(cfg)[head]["num_classes"] == 16


MMSEG_PIPELINE = pipeline(
    "dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')",
    "dict(type='RandomResize', scale=(160, 120), ratio_range=(0.5, 2.0), keep_ratio=True)",
    "dict(type='RandomCrop', crop_size=(97, 97), cat_max_ratio=0.75)",
    "dict(type='RandomFlip', prob=0.5), dict(type='PhotoMetricDistortion')",
    "dict(type='RandomApply', transforms=[dict(type='RandomWarp', size=89)], prob=0.3)",
    "dict(type='PackSegInputs')",
)


def test_a_stage_1_written_as_mmseg_writes_its_configs(tmp_path):
    config = tmp_path / "config.py"
    config.write_text(f"""
_base_ = ["mmseg::_base_/models/pspnet_r50-d8.py", "mmseg::_base_/schedules/schedule_20k.py",
          "mmseg::_base_/default_runtime.py"]
reader = dict(type="ShapeScenes", num_images=8)
crop_size = (97, 97)
model = dict(
    pretrained=None, data_preprocessor=dict(size=crop_size),
    backbone=dict(depth=18, stem_channels=8, base_channels=4),
    decode_head=dict(
        in_channels=32, channels=8, sampler=dict(type="OHEMPixelSampler", min_kept=100),
        loss_decode=[dict(type="CrossEntropyLoss"), dict(type="LovaszLoss", reduction="none")]),
    auxiliary_head=dict(in_channels=16, channels=8),
    test_cfg=dict(mode="slide", crop_size=crop_size, stride=(64, 64)))
{MMSEG_PIPELINE}
train_dataloader["dataset"].update(type="BaseClassDataset", split="train")
train_dataloader.update(batch_size=2, num_workers=1, persistent_workers=True,
                        sampler=dict(type="InfiniteSampler", shuffle=True))
test_dataloader = val_dataloader = dict(
    batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="BaseClassDataset", split="val",
                 pipeline=[dict(type="Resize", scale=(200, 120), keep_ratio=True)]))
val_evaluator = test_evaluator = dict(type="mmseg.IoUMetric", iou_metrics=["mIoU", "mDice"])
optim_wrapper = dict(
    _delete_=True, type="AmpOptimWrapper", loss_scale="dynamic",
    optimizer=dict(type="AdamW", lr=0.01),
    paramwise_cfg=dict(custom_keys=dict(head=dict(lr_mult=10.0))))
param_scheduler = [dict(type="LinearLR", start_factor=0.1, by_epoch=False, begin=0, end=2),
                   dict(type="PolyLR", power=1.0, by_epoch=False, begin=2, end=4)]
train_cfg = dict(max_iters=4, val_interval=2)
default_hooks = dict(logger=dict(interval=1), checkpoint=dict(interval=2, save_best="mIoU"))
""")
    work = tmp_path / "work"
    assert command("train", config, "--work-dir", work) == 0
    assert list(logged(work, "base_lr").values())[:2] == pytest.approx([0.001, 0.01])
    assert list(logged(work, "mDice")) == [2, 4]
    state = read_checkpoint(*work.glob("best_mIoU_*.pth")).state_dict
    assert [len(state[f"{head}_head.conv_seg.bias"]) for head in ("decode", "auxiliary")] == [
        16,
        16,
    ]
    assert score(config, work, tmp_path)["mDice"] == pytest.approx(logged(work, "mDice")[4])


def test_mmseg_s_transforms_move_an_image_with_its_mask(stage_1, tmp_path):
    config = write_config(
        tmp_path, "dbam_shapes", MMSEG_PIPELINE.replace(", dict(type='PhotoMetricDistortion')", "")
    )
    dataset = dataset_of(config, "train")
    batch = dataset.collate([dataset[0, index] for index in range(8)])
    images, masks = batch["query_images"][:, 0].float(), batch["query_labels"][:, 0]
    assert masks.shape == (8, 97, 97) and masks.eq(255).any()
    saturation = images.amax(-1) - images.amin(-1)  # shapes are vivid, and the ground is dull
    assert (saturation[masks == 1] > 100).float().mean() > 0.95
    train(
        write_config(tmp_path, "dbam_shapes", MMSEG_PIPELINE),
        tmp_path / "work",
        steps=2,
        base_checkpoint=stage_1,
    )


def test_mmseg_s_resize_and_pad_are_undone_in_a_test(dbam, tmp_path, capsys):
    def miou(*steps, **options):
        config = write_config(tmp_path, "dbam_shapes", pipeline(*steps, stage="test"))
        return score(config, dbam, tmp_path, num_episodes=10, **options)

    ours = miou("dict(type='Letterbox', size=129)")
    stock = (
        "dict(type='Resize', scale=(97, 97), keep_ratio=True), dict(type='Pad', size=(129, 129))"
    )
    assert miou(stock)["mIoU"] == ours["mIoU"] > 30
    twice = miou("dict(type='Pad', size=(194, 194)), dict(type='Resize', scale=(193, 193))")
    assert twice["mIoU"] == pytest.approx(miou("dict(type='Letterbox', size=193)")["mIoU"], abs=5)
    both = miou(stock, test_evaluator__type="mmseg.IoUMetric")
    assert both["mIoU"] == pytest.approx(ours["FB-IoU"], abs=0.01)
    flipped = write_config(
        tmp_path, "dbam_shapes", pipeline("dict(type='RandomFlip', prob=1.0)", stage="test")
    )
    assert command("test", flipped, dbam, "--work-dir", tmp_path) == 1
    assert "but has RandomFlip" in capsys.readouterr().err


def test_a_classifier_written_as_mmpretrain_writes_its_configs(tmp_path):
    lines = (
        pipeline(
            "dict(type='LoadImageFromFile'), dict(type='ResizeEdge', scale=32)",
            "dict(type='RandomResizedCrop', scale=28)",
            "dict(type='RandomCrop', crop_size=28, padding=2)",
            "dict(type='RandAugment', policies='timm_increasing', num_policies=1,"
            " magnitude_level=5)",
            "dict(type='ColorJitter', brightness=0.1), dict(type='PackInputs')",
        ),
        "train_dataloader.update(sampler=dict(type='DefaultSampler', shuffle=True))",
        "train_dataloader.update(num_batch_per_epoch=2)",
        "val_dataloader = _base_.test_dataloader\nval_cfg = dict()\nnum_episodes = 4",
        "val_evaluator = dict(type='mmpretrain.Accuracy', topk=(1, 5))",
        "train_cfg = dict(by_epoch=True, max_epochs=2, val_interval=1)",
        "optim_wrapper = dict(optimizer=dict(type='mmpretrain.Lamb'))",
        "auto_scale_lr = dict(base_batch_size=4)",
        "randomness = dict(seed=None, deterministic=False)",
        "custom_hooks = [dict(type='EMAHook', momentum=0.5, priority='ABOVE_NORMAL')]",
        "default_hooks = dict(logger=dict(interval=1), checkpoint=dict(save_best='auto'))",
    )
    config, work = write_config(tmp_path, "csam_shapes", *lines), tmp_path / "work"
    assert command("train", config, "--work-dir", work, "--auto-scale-lr") == 0
    assert logged(work, "lr")[1] == pytest.approx(1e-3)
    assert logged(work, "accuracy/top5") == {2: 100, 4: 100}
    assert score(config, work, tmp_path)["accuracy"] == pytest.approx(
        logged(work, "accuracy/top1")[4], abs=1e-3
    )

    dataset = dataset_of(config, "train")
    episode = dataset.episode(0, 0)
    first, second = (dataset.load_episode(episode)["query_images"] for _ in range(2))
    assert not np.array_equal(first, second)  # the store of decoded images has not frozen them


def test_a_stock_config_trains_resumes_and_tests(tmp_path):
    for index in range(8):
        (tmp_path / "data" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (index % 2 * 255,) * 3).save(
            tmp_path / f"data/{index % 2}/{index}.png"
        )
    config = tmp_path / "config.py"
    config.write_text(f"""
_base_ = "mmpretrain::resnet/resnet18_8xb16_cifar10.py"
model = dict(backbone=dict(stem_channels=4, base_channels=4),
             head=dict(in_channels=32, num_classes=2))
data_preprocessor = dict(num_classes=2)
train_dataloader = val_dataloader = test_dataloader = dict(batch_size=4, num_workers=0,
  dataset=dict(
    _delete_=True, type="CustomDataset", data_root="{tmp_path}/data",
    pipeline=[dict(type="LoadImageFromFile"), dict(type="PackInputs")]))
""")
    for epochs in (1, 2):
        assert (
            command(
                "train",
                config,
                "--work-dir",
                tmp_path / "work",
                "--resume",
                train_cfg__max_epochs=epochs,
            )
            == 0
        )
    assert torch.load(tmp_path / "work/epoch_2.pth", weights_only=True)["meta"]["iter"] == 4
    assert 0 <= score(config, tmp_path / "work", tmp_path)["accuracy/top1"] <= 100


def test_the_weights_of_mmseg_s_pspnet_load_into_the_base_learner(tmp_path):
    ours = model_of("pspnet_shapes").eval()
    options = dict(in_channels=48, channels=32, num_classes=16, align_corners=True)
    theirs = PSPHead(
        **options, norm_cfg=dict(type="BN"), loss_decode=dict(type="mmseg.CrossEntropyLoss")
    ).eval()
    ours.decode_head.load_state_dict(theirs.state_dict())
    maps = [torch.randn(2, 48, 13, 11)]
    torch.testing.assert_close(ours.decode_head(maps), theirs(maps))

    state = {f"backbone.{key}": value for key, value in ours.backbone.state_dict().items()}
    state |= {f"decode_head.{key}": value for key, value in theirs.state_dict().items()}
    torch.save({"meta": {}, "state_dict": state}, tmp_path / "pspnet.pth")
    start = dict(load_from=tmp_path / "pspnet.pth", optim_wrapper__optimizer__lr=0)
    checkpoint = read_checkpoint(train("pspnet_shapes", tmp_path / "work", steps=1, **start))
    assert torch.equal(
        checkpoint.state_dict["decode_head.pyramid_weight"], ours.decode_head.pyramid_weight
    )
    assert checkpoint.provenance.details["started_from_data"] == "unverified"


def test_runs_that_name_one_visualizer_keep_their_own_logs(tmp_path):
    options = dict(visualizer__name="visualizer", default_hooks__logger__interval=1)
    for folder, steps in ("first", 1), ("second", 2):
        train("csam_shapes", tmp_path / folder, "--no-validate", steps=steps, **options)
        assert len(logged(tmp_path / folder, "loss")) == steps
