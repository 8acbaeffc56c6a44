"""Other runtimes as kernels."""
