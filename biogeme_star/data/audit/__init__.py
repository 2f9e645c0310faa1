"""Refuse a model or data that would give a wrong estimate."""
