# DBAM's quickstart without its two additions, SEM and PFOM.
_base_ = "dbam_shapes.py"

model = dict(ensemble=dict(attention=None), loss_pfom=None)
