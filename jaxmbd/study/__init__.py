"""Analyses that build on runs."""
