"""What every layer shares: geometry, parameters, errors, and the two kinds of part."""
