# PFENet as the meta learner under BAM's ensemble. It shares BAM's stage 1 and schedule.
_base_ = "../bam/bam_r50_pascal-5i.py"

model = dict(meta_decoder=dict(type="PFENetDecoder", grids=(60, 30, 15, 8)))
