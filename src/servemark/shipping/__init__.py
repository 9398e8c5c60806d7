"""`export`: from a results folder to a folder that serves what was measured, anywhere."""
