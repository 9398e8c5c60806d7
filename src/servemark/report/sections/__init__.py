"""Each module turns one part of an overview into sections of the report."""
