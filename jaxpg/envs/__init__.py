"""One environment protocol, and one adapter for each suite."""
