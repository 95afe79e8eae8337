_base_ = "../bam/bam_r50_coco-20i.py"

model = dict(
    ensemble=dict(attention=dict(type="SEMAttention")),
    loss_pfom=dict(type="PFOMLoss", loss_weight=0.01),
)
