# The whole of DBAM, with psi from B3. The paper's Fig. 6 has `bam-psi-b3` instead.
_base_ = "dbam_r50_pascal-5i.py"

model = dict(psi_index=3, ensemble=dict(in_channels=1024))
