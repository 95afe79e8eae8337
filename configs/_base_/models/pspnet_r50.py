model = dict(
    type="EncoderDecoder",
    _scope_="mmseg",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size_divisor=1,
    ),
    backbone=dict(type="mmfewshot_ext.TimmResNet", model_name="resnet50.tv_in1k", pretrained=True),
    # `num_classes` follows the data: it is the number of base classes, and the background.
    decode_head=dict(type="mmfewshot_ext.BaseLearnerHead", in_channels=2048, num_classes=16),
    test_cfg=dict(mode="whole"),
)
sync_bn = "torch"  # on several GPUs
