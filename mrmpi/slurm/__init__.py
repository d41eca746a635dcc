"""Run a command inside a SLURM batch job."""
