"""What the judges of kernels that have to run share, whether they run in the simulator or on a GPU."""
