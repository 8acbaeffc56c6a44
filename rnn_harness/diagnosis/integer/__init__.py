"""The evidence and the guesses for a fully integer LSTM."""
