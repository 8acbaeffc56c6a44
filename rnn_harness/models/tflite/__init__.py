"""Reads and runs TFLite files. LiteRT itself runs only in a kernel's process."""
