"""Larch and xlogit on the London models."""
