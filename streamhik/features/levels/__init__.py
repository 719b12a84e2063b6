"""From values to levels, shared or each feature's own, and the kernel on them."""
