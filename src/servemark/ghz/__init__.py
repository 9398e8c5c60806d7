"""`servemark ghz`: ghz's command line and reports, on our engine."""
