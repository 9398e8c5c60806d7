"""The programs and handlers that run inside a server's process.

A framework's environment does not hold servemark. So this package stands alone, imports its own
modules relatively, and is linked into each server's folder under the name `servemark_servers`.
"""
