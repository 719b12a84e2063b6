"""The ids of a table's words, and of the categories that its columns do not list."""

# Such an id is the column's number, from 1, above a hash of the value.
HASH_BITS = 47
FIRST_HASHED = 1 << HASH_BITS
