"""What a table's columns are, which is found out before its rows are read."""
