"""The block store: a folder of HDF5 shards and a manifest. `docs/store.md` gives the format."""
