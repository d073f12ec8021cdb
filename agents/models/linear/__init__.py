"""Ridge regression state and its compiled kernels."""
