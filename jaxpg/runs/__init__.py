"""Runs on the host: launching, the loop and its hooks."""
