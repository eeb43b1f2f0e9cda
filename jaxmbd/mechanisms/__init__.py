"""Ready-made models."""

from jaxmbd.mechanisms.linkages import slider_crank

__all__ = ["slider_crank"]
