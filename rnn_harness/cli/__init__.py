"""The command line: parsing, help and the commands."""
