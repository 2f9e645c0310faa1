"""Biogeme's Bayesian estimation on the engine. No other package imports this one."""
