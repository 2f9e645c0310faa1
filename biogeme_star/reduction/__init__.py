"""Fewer, weighted rows and points, and the schedules that say which each step uses."""
