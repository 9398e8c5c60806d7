"""Programs that write the built-in models in each format.

Each runs as a script in the environment of the format's library, so none imports servemark.
"""
