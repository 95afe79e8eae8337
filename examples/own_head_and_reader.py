# Run with this folder on PYTHONPATH.
_base_ = "../configs/quickstart/csam_shapes.py"

custom_imports = dict(imports=["my_head", "my_reader"])

reader = dict(type="ArrayFile")
data_root = "images.npz"
num_queries = 3
model = dict(head=dict(_delete_=True, type="WeightedCosineHead", in_channels=32))
