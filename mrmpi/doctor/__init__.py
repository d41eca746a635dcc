"""Find what would make a job on these hosts slow, or make it fail."""
