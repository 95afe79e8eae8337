# The default of `segment`. The model resizes images by itself.
_base_ = "../_base_/models/dinov2-s_fitted.py"

test_pipeline = []
