"""Distances between points."""

# Operations for one distance: a fixed cost, and so many features for each further one.
PAIR_WORK = 6
PRODUCT_FEATURES_PER_OPERATION = 16
DIRECT_FEATURES_PER_OPERATION = 2

DIRECT_FEATURES = 12  # up to which differences are as quick as a matrix product
DIRECT_QUERIES = 2  # up to which a product does not repay its factors
# From so many features and points, it pays to look for a lattice, whose product is in float32.
LATTICE_FEATURES = 128
LATTICE_POINTS = 1000
# A block is computed again by differences if this fraction of it, and so many pairs, cancel.
CANCELED_FRACTION = 1 / 8
CANCELED_PAIRS = 128

# Sparse points are made dense unless they are both wider and emptier than this.
SPARSE_FEATURES = 64
SPARSE_DENSITY = 0.05

# A block reads all the points, so it must be tall enough to use each many times.
BLOCK_ROWS = 256
LARGEST_BLOCK_BYTES = 1 << 26
# A symmetric matrix is cut into at most so many panels, of at least so many rows and operations.
SYMMETRIC_PANELS = 12
PANEL_ROWS = 16
PANEL_WORK = 8e5

# Bytes on the CPU.
CACHED_BYTES = 1 << 18  # of temporaries that should stay in a core's own cache
LATTICE_BYTES = 1 << 20  # of values that are counted in steps at once
FACTOR_BYTES = 1 << 21  # of points that are centered at once: with fewer, threads wait for Python
DENSIFIED_BYTES = 1 << 24  # of sparse points that are made dense at once
STRIP_COORDINATES = 4096  # of the points that a compiled loop takes at once
STRIP_POINTS = 128  # the fewest
OVERLAPS_AT_ONCE = 1 << 15  # coordinates that two sparse points both fill
