_base_ = "../_base_/tasks/shapes_segmentation.py"

model = dict(type="HSNet", backbone=dict(type="TimmResNetBlocks"), channels=(8, 16, 16))
