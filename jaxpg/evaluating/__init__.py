"""Questions to a trained policy, or to a plain function: its scores, grids of them, and recordings."""
