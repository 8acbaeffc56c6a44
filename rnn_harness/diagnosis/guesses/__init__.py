"""The usual mistakes of cells that take one step at a time, by topic."""
