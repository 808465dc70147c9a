"""Runs as people read them: statistics, plots and tables."""
