"""Many runs in one call: their cases, their chunks, and where those run and are kept."""
