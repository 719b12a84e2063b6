"""One solver a file, and the loop of passes that the dual ones share."""
