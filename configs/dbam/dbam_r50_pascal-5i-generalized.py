# Tests a checkpoint of DBAM on the base classes and the novel class together.
_base_ = "dbam_r50_pascal-5i.py"

model = dict(generalized_threshold=0.9)
test_dataloader = dict(dataset=dict(with_base_labels=True))
test_evaluator = dict(type="GeneralizedIoU")
