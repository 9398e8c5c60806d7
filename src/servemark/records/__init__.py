"""The stored records and the store. A new field needs a default that describes older runs."""
