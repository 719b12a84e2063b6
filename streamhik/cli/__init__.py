"""Arguments, progress and messages. Nothing imports this package."""
