"""Tables with a row on each line: JSON Lines, fastText's files and plain text."""
