"""The settings, their checks, files and presets. Nothing here imports JAX."""
