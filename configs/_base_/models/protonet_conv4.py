model = dict(
    type="FewShotClassifier",
    backbone=dict(type="Conv4", paddings=(1, 1, 1, 1), pool_blocks=(1, 2, 3, 4)),
    head=dict(type="PrototypicalHead"),
)
