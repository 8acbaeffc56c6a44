"""What we copy from poplibs' test tools, called upstream: their data, tolerance and names."""
