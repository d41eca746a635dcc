"""Arithmetic on arrays. Nothing here knows of ranks or files. Import as `mrmpi.kernels`."""
