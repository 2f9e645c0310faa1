"""A model as an immutable graph over a table, and what can be read from it."""
