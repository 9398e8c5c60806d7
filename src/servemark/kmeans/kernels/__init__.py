"""The compiled code. It checks no shapes and no bounds: that is its callers' job."""
