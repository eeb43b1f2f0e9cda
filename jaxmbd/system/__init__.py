"""A model, and the equations of motion that its parts add up to."""
