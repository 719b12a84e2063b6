"""From a Gram matrix to the distribution of its entries, and to a map onto another."""
