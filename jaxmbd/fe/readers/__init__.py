"""Matrices as finite-element programs export them."""
