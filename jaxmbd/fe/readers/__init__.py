"""Meshes and matrices, as finite-element programs export them."""
