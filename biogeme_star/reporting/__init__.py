"""Logs, progress bars, tables and plots, all read from iteration records."""
