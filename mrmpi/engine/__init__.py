"""Rounds of map, partition, exchange, group and reduce. The only package that uses mpi4py."""
