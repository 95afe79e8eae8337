_base_ = "../tasks/classification.py"

reader = dict(type="Omniglot", download=False)
data_root = "data/omniglot"
train_queries = (19, 15)

_pipeline = [dict(type="Stretch", size=28, grey=True)]
train_dataloader = dict(dataset=dict(pipeline=_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_pipeline))
