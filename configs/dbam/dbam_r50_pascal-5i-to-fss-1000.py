_base_ = "dbam_r50_pascal-5i.py"

train_reader = dict(_base_.reader, data_root=_base_.data_root)
reader = dict(type="FSS1000", all_classes=False)
data_root = "data/FSS-1000"
test_dataloader = dict(
    dataset=dict(min_pixels=1, pipeline=[dict(type="Letterbox", size=473, enlarge=True)])
)
