_base_ = "../bam/bam_dinov2-s_pascal-5i.py"

model = dict(loss_pfom=dict(type="PFOMLoss", loss_weight=0.01))
