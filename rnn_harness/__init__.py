"""Is this recurrent kernel correct?"""

__version__ = "0.1.0"
