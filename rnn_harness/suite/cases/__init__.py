"""Makes the cases that a suite runs: scenarios, generated cases and random ones."""
