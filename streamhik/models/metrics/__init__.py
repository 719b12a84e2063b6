"""From scores to decisions and probabilities, and how those compare with the truth."""
