"""Where tensors come from and go: data sets, dumps and the files that people bring."""
