"""The layers' equations in float64, their gradients, and the error budget.

Nothing here may share numerical code with the device, or one mistake could hide in both.
"""
