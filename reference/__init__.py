"""The layers' equations in float64, forward and hand-derived backward, and the error budget.

Nothing here may share numerical code with the device, or one mistake could hide in both.
"""
