_base_ = [
    "../_base_/models/pspnet_r50.py",
    "../_base_/tasks/base_classes.py",
    "../_base_/datasets/pascal-5i.py",
    "../_base_/schedules/sgd_poly.py",
]

train_cfg = dict(max_epochs=100)
optim_wrapper = dict(
    optimizer=dict(lr=2.5e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
auto_scale_lr = dict(base_batch_size=12)
