"""The functions that users call on models and results."""
