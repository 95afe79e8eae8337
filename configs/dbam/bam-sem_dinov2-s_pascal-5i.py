_base_ = "../bam/bam_dinov2-s_pascal-5i.py"

model = dict(ensemble=dict(attention=dict(type="SEMAttention")))
