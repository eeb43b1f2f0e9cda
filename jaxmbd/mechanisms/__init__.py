"""Ready-made models."""

from jaxmbd.mechanisms.linkages import four_bar, knuckle_press, slider_crank

__all__ = ["four_bar", "knuckle_press", "slider_crank"]
