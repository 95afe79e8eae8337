_base_ = "segment_dinov2-s.py"

model = dict(backbone=dict(model_name="vit_base_patch14_dinov2.lvd142m"))
