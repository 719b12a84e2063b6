"""From ids and values to cells: the survey of the data, its levels and the kernel on them."""
