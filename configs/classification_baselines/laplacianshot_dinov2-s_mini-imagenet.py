_base_ = "../dinov2/dinov2-s_mini-imagenet.py"

model = dict(head=dict(_delete_=True, type="LaplacianShotHead", normalize=True))
