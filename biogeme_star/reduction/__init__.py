"""Random-projection reduction of rows to fewer, weighted rows."""
