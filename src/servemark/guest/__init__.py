"""What runs inside a server's process, with a stack's handler and a runtime's loader.

A framework's environment does not hold servemark, so `catalog/packing.py` copies this code into
each bundle. It imports only `codec/`, and runs on Python 3.10 and NumPy 1.26.
"""
