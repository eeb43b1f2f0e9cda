"""Continuum solutions to check the engine against. They share no numerical code with it."""

from jaxmbd.reference.shape import CantileverShape
from jaxmbd.reference.theories import THEORIES, cantilever

__all__ = ["THEORIES", "CantileverShape", "cantilever"]
