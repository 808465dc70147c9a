"""The pure training program: trainer, evaluation, populations and sharding."""
