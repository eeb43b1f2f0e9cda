"""The bodies, joints and loads that a model is made of."""
