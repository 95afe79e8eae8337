# A short training on the generated shapes, for segmentors that have no stage 1.
_base_ = "segmentation.py"

reader = dict(type="ShapeScenes")
fold = 0
min_pixels = 100
num_episodes = 200
num_seeds = 1

_crop = dict(type="RandomWarp", size=97, blur_prob=0)
train_dataloader = dict(batch_size=4, num_workers=0, dataset=dict(pipeline=[_crop]))
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[dict(type="Letterbox", size=97)]))
val_cfg = val_dataloader = val_evaluator = None

# The backbone keeps its random weights, which are enough to tell the shapes' colours apart.
model = dict(backbone=dict(model_name="resnet10t", channels=(16, 32, 48, 48), stem_width=8))

train_cfg = dict(type="FewShotTrainLoop", max_iters=600)
# At first a model marks everything as background. Short averages in Adam get it past that sooner.
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="AdamW", lr=3e-3, betas=(0.8, 0.9), weight_decay=0.05)
)
param_scheduler = dict(type="PolyLR", by_epoch=False, power=0.3)
auto_scale_lr = dict(base_batch_size=4)
