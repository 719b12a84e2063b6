"""The columns that crosses are made of, and the search for crosses that pay."""
