_base_ = ["../_base_/tasks/segmentation.py", "../_base_/datasets/pascal-5i.py"]

model = dict(
    type="HSNet",
    backbone=dict(type="TimmResNetBlocks", model_name="resnet50.tv_in1k", pretrained=True),
)

_square = [dict(type="Stretch", size=400)]  # HSNet trains without augmentation
train_dataloader = dict(batch_size=20, dataset=dict(pipeline=_square))
test_dataloader = dict(dataset=dict(pipeline=_square))
val_dataloader = test_dataloader

# The authors stop when validation levels off, which takes them 350 epochs or more.
train_cfg = dict(type="FewShotTrainLoop", max_epochs=350)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=1e-3))
auto_scale_lr = dict(base_batch_size=20)
