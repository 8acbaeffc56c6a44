"""Shrinks a suite's failures, and sorts them by cause."""
