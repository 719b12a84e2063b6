"""From a block of rows to cells: weighting, levels and ids."""
