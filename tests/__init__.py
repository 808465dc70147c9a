"""A package, so that it is not shadowed by the `tests` that some dependencies install."""
