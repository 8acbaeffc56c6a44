"""The fully integer LSTM, whose budget is the range of integers that a correct kernel can give."""
