# DBAM with an adapter and a further loss. Run with this folder on PYTHONPATH.
_base_ = "mmfewshot_ext::quickstart/dbam_shapes.py"

custom_imports = dict(imports=["my_additions"])

model = dict(
    adapters=dict(
        middle=dict(after="net.layer2", module=dict(type="BottleneckAdapter", channels=32)),
    ),
    extra_losses=dict(loss_prior=dict(type="PriorLoss", loss_weight=0.1)),
)
