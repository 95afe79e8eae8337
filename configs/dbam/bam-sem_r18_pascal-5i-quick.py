_base_ = "../bam/bam_r18_pascal-5i-quick.py"

model = dict(ensemble=dict(attention=dict(type="SEMAttention")))
