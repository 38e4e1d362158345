"""Eigensolvers, classical scaling, and the product of a panel with vectors."""

# A dense solve is quicker than Krylov up to so many points, or so many for each wanted axis.
DENSE_POINTS = 200
DENSE_POINTS_PER_AXIS = 32
FORCED_DENSE_POINTS_PER_AXIS = 8  # below which a Krylov space would be no smaller than the matrix

# LAPACK's routine for a few eigenpairs gains from so many rows, and so many for each pair.
SUBSET_ROWS = 100
SUBSET_ROWS_PER_PAIR = 7
THREADED_EIGH_ROWS = 800
HOST_EIGH_ROWS = 512  # up to which a Krylov solver's small problems are solved on the host

# A Krylov space is restarted at so many blocks, but not before it has so many vectors.
RESTART_BLOCKS = 6
RESTART_VECTORS = 96
KEPT_BLOCKS = 2

# Vectors in a block besides the wanted ones. Where a pass costs far more than its arithmetic,
# wide blocks save passes.
SPARE_VECTORS = 6
LEAST_BLOCK = 10  # which leaves room for residuals beside the probes
SPARE_VECTORS_IF_COSTLY = 24

# The start is made from one column of the matrix for so many points, up to a limit.
POINTS_PER_START_COLUMN = 40
START_COLUMNS = 128

# From so many points, a wide start from many columns lets a noisy sheet settle in two passes.
MANY_POINTS = 40_000
MANY_START_COLUMNS = 384

ROUGH_POINTS = 4000  # from which it pays to make the later passes in float32

# Tiles of the portable product, and of Gower's formula.
PRODUCT_TILE_BYTES = 1 << 19
PRODUCT_TILE_COLUMNS = 128  # at least
GOWER_TILE_BYTES = 1 << 18
GOWER_TILE_COLUMNS = 256  # at least

PARTITION_COLUMNS = 8  # for each one that is selected, from which partitioning beats sorting
