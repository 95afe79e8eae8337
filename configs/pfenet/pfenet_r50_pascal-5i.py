_base_ = [
    "../_base_/tasks/segmentation.py",
    "../_base_/datasets/pascal-5i.py",
    "../_base_/schedules/sgd_poly.py",
]

model = dict(
    type="MetaLearner",
    backbone=dict(type="TimmResNet", model_name="resnet50.tv_in1k", pretrained=True),
    mid_indices=(3, 2),
    meta_decoder=dict(type="PFENetDecoder", in_channels=1024 + 512, grids=(60, 30, 15, 8)),
)

train_dataloader = dict(batch_size=4)
optim_wrapper = dict(optimizer=dict(lr=2.5e-2))
auto_scale_lr = dict(base_batch_size=4)
