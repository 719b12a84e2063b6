"""What one kind of row does with a table: score, update and norm.

A table is flat float32, and its last entry is the intercept. `sums` holds alpha * y, summed in
float64 into the same shape.
"""

from streamhik.solvers.spaces.dense import DenseKernel, DenseSpace
from streamhik.solvers.spaces.levels import LevelKernel, LevelSpace

Space = LevelSpace | DenseSpace
AnyKernel = LevelKernel | DenseKernel  # the part of a space that compiled loops use
