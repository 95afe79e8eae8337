_base_ = [
    "../_base_/models/csam_conv4.py",
    "../_base_/tasks/classification.py",
    "../_base_/schedules/adam_short.py",
]

reader = dict(type="ShapeIcons")
num_episodes = 200
train_queries = (3, 3)

model = dict(
    backbone=dict(channels=32), head=dict(in_channels=32, channels=32, feature_size=5, padding=1)
)
train_dataloader = dict(batch_size=2, num_workers=0, dataset=dict(pipeline=[]))
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[dict(type="Stretch", size=28)]))
train_cfg = dict(max_iters=400)
auto_scale_lr = dict(base_batch_size=2)
