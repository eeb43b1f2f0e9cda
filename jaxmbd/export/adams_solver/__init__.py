"""Datasets and user subroutines for Adams Solver."""
