"""Workloads, jobs and measurement code for `speed.py`."""
