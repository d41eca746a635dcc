"""Check a product without its schedule, its shuffle or its kernels."""
