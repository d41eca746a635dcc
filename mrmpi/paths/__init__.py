"""Paths between all pairs of a graph's vertices: the shortest, the widest, or any."""
