"""All input and output: the host loop, run folders, checkpoints, logs, plots and export."""
