_base_ = "csam_conv4_mini-imagenet.py"

model = dict(head=dict(loss=dict(type="SmoothL1Loss")))
