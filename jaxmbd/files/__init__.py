"""Measurements and saved models."""
