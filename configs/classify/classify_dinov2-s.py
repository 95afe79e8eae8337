# The default of `classify`. It needs no dataset and no training.
_base_ = "../_base_/models/dinov2-s_cls.py"

test_pipeline = [dict(type="Stretch", size=224)]
