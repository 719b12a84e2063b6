"""From views of rows to the blocks of a Gram matrix that is never held."""
