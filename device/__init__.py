"""A simulated tiled machine: build a graph, compile it for a target, run it on an engine.

Nothing here may share numerical code with the reference, or one mistake could hide in both.
"""
