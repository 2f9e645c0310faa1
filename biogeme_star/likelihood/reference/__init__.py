"""Biogeme's own formulas on JAX: the general path."""
