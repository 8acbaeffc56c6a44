"""The suite of a function that is judged against the reference of its author."""
