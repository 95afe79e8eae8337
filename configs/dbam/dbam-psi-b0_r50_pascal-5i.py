# The whole of DBAM, with psi from B0. The paper's Fig. 6 has `bam-psi-b0` instead.
_base_ = "dbam_r50_pascal-5i.py"

model = dict(psi_index=0, ensemble=dict(in_channels=64))
