# A small head on frozen DINOv2-S, for a few hundred images.
_base_ = "pspnet_dinov2-s_pascal-5i-quick.py"

model = dict(
    backbone=dict(img_size=448, out_indices=(2, 11)),
    decode_head=dict(channels=32, align_corners=False),
)

_view = [
    dict(type="Stretch", size=448),
    dict(type="RandomWarp", size=448, scale=(1.0, 1.3), rotate_prob=0, blur_prob=0),
]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=_view, num_views=3))
test_pipeline = [_base_.test_pipeline[0], dict(type="Stretch", size=448), _base_.test_pipeline[2]]
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_iters=250)
optim_wrapper = dict(optimizer=dict(lr=5e-3), paramwise_cfg=None)
auto_scale_lr = dict(base_batch_size=4)
