"""The table, the model on it, and the audit of both."""
