# The whole of DBAM, with psi from B1. The paper's Fig. 6 has `bam-psi-b1` instead.
_base_ = "dbam_r50_pascal-5i.py"

model = dict(psi_index=1, ensemble=dict(in_channels=256))
