# PANet on generated shapes. Run with this folder on PYTHONPATH.
_base_ = "mmfewshot_ext::quickstart/dbam_shapes.py"

custom_imports = dict(imports=["my_segmentor"])

model = dict(_delete_=True, type="PANet", backbone=_base_.model.backbone)
base_config = None  # it has no stage 1
optim_wrapper = dict(paramwise_cfg=None)
train_cfg = dict(max_iters=150)
