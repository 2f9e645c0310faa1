"""Larch, xlogit and TorchDCM on the models that they share with Biogeme."""
