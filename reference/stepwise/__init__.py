"""The reference for cells that take one step at a time: it runs their tapes over time."""
