"""The command line: one module for each command. None imports JAX before it runs."""
