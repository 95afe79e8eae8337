model = dict(
    type="BaseAndMetaSegmentor",
    backbone=dict(type="TimmResNet", model_name="resnet50.tv_in1k"),
    # `num_classes` follows the data: it is the number of base classes, and the background.
    base_learner=dict(type="BaseLearnerHead", in_channels=2048, num_classes=16),
    mid_indices=(3, 2),
    meta_decoder=dict(type="MetaDecoder", in_channels=1024 + 512),
    psi_index=2,
    ensemble=dict(type="SEMEnsemble", in_channels=512),
)
