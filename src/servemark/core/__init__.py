"""The leaves: frozen records and small helpers that import nothing else of servemark."""
