"""What stands in for the parts that older releases of TileLang lack. The table of ties says which part is where.

A module here is imported only under a release that needs it. Its hooks then stay for good, and change no kernel.
"""
