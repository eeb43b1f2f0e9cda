"""Force laws: scalar formulas that know nothing of joints or solvers."""
