# B3 of the DBAM paper's Fig. 6: no attention and no PFOM.
_base_ = "../bam/bam_r50_pascal-5i.py"

model = dict(psi_index=3, ensemble=dict(in_channels=1024))
