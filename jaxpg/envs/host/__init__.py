"""Environments that step on the host, in Python or C++: Gymnasium's, EnvPool's and PettingZoo's.

A worker process imports `workers`, `wrappers` and `seats`, so those, and what they import, never import JAX.
"""
