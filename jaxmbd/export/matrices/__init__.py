"""Reduced bodies as matrices, for MATLAB, Adams and Nastran."""
