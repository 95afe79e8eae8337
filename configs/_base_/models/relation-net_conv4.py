model = dict(
    type="FewShotClassifier",
    backbone=dict(type="Conv4"),
    head=dict(type="RelationHead", feature_size=19, fc_channels=(8,), loss=dict(type="MSELoss")),
)
