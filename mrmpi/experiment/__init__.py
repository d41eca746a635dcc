"""Series of products, as in the thesis: read one, run it, and plot it."""
