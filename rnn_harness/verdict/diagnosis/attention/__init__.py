"""The diagnosis of a cell whose state maps keys to values. It has no tape to change."""
