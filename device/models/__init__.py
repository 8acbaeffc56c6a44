"""Recurrent layers, losses and training steps, built as graphs."""
