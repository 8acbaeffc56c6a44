"""The interface of a kernel, and the ways to find and run one, the simulated device included."""
