# The meta learner alone, on stage 1's backbone.
_base_ = "bam_r50_pascal-5i.py"

model = dict(base_learner=None, ensemble=None)
