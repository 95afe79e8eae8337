# Tests a checkpoint of DBAM with boxes in place of the supports' masks.
_base_ = "dbam_r50_pascal-5i.py"

test_dataloader = dict(dataset=dict(box_supports=True))
