"""Random numbers: Biogeme's draws, Sobol's, and samples of alternatives."""
