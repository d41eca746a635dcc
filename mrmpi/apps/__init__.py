"""The built-in jobs. Each uses only the public API, and returns a dataset to write."""
