"""Identification: from measurements to parameters with intervals."""
