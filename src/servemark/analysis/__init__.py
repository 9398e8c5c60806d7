"""Pure functions from stored records to numbers, flags and findings."""
