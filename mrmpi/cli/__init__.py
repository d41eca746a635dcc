"""The commands. Nothing here imports NumPy until the ranks have started."""
