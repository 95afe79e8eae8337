_base_ = "../bam/bam_r50_pascal-5i.py"

model = dict(ensemble=dict(attention=dict(type="SEMAttention")))
