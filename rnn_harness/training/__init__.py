"""Whole training steps on the simulated device, each judged against the reference."""
