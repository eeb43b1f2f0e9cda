"""How a driven mechanism behaves in the long run: periodically, or chaotically."""
