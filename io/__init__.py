"""File formats and the HDF5 block store. The only user of h5py. Import as `mrmpi.io`."""
