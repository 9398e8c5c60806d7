"""Real servers with known behaviour, and shortcuts for driving servemark."""
