_base_ = "dbam_r50_pascal-5i.py"

model = dict(psi_index=1, ensemble=dict(in_channels=256))
