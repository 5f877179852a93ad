"""What earlier releases promised and live code no longer has in that place. Nothing new goes here.

These modules only forward, and they alone may import against the direction of the packages.
"""
