"""Formatting only: terminal, HTML, Markdown, CSV and JSON."""
