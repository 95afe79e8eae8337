# The authors' schedule under our protocol. It shares BAM's stage 1.
_base_ = "../bam/bam_r50_pascal-5i.py"

model = dict(meta_decoder=None, meta_learner=dict(type="HDMNet", in_channels=1024 + 512))

train_dataloader = dict(batch_size=4)
_slower = dict(lr_mult=0.1)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-3, weight_decay=0.01),
    paramwise_cfg=dict(custom_keys=dict(scales=_slower, classifier=_slower)),
)
auto_scale_lr = dict(base_batch_size=4)
