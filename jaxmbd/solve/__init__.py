"""Assembly, the implicit step, step control, and `simulate`."""
