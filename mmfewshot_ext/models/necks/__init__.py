from .csam import CSAMNeck, SpatialAttention

__all__ = ["CSAMNeck", "SpatialAttention"]
