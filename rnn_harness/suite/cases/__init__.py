"""What a suite runs."""
