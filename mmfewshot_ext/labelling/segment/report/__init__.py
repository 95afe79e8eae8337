"""The report of ``segment``: one static page, which loads nothing but the overlays beside it."""

from .page import Card, report

__all__ = ["Card", "report"]
