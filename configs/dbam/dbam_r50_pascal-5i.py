_base_ = "bam-sem_r50_pascal-5i.py"

model = dict(loss_pfom=dict(type="PFOMLoss", loss_weight=0.01))
