"""Reducers of rows, and the schedules that say which sample each step uses."""
