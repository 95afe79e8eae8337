_base_ = "../bam/bam_r18_pascal-5i-quick.py"

model = dict(loss_pfom=dict(type="PFOMLoss", loss_weight=0.01))
