"""PCA: the choice of a route, and the sizes of blocks."""

SPARE_VECTORS = 16  # that a block solver carries besides the wanted ones, in effect

# The shorter side over the number of vectors, from which block Krylov ...
KRYLOV_APPLIES = 6  # ... has room for its basis
KRYLOV_FASTER = 100  # ... beats a dense decomposition
SPARSE_KRYLOV_FASTER = 50  # the same for sparse data, in steps of Lanczos for each vector
SVD_ENTRIES = 1 << 14  # up to which an SVD takes no longer than the Gram matrix

# Lanczos needs (a + b k) rows for its basis, and at least (a + b k) steps.
LANCZOS_ROOM = 50, 8
LANCZOS_STEPS = 10, 3

# Rough nanoseconds, beside 1 for each stored entry in a product.
NS_PER_PAIR = 3  # of entries in one row, in a sparse matrix's square
NS_PER_SQUARE_ENTRY = 15
NS_PER_CUBE_ENTRY = 0.1  # in `eigh`
NS_PER_STEP = 25_000
NS_PER_BASIS_ENTRY = 0.5

# Beside huge values, elimination replaces Jacobi's SVD if the shorter side is above both of these.
JACOBI_SIDE = 1000
JACOBI_SIDE_PER_AXIS = 6

ROWS_PER_COLUMN = 3  # up to which a batch is as quick to use as its own factor

# Blocks.
DENSE_BLOCK_BYTES = 1 << 20
SPARSE_BLOCK_BYTES = 1 << 22
GRAM_BLOCK_BYTES = 1 << 19
# BLAS is quick once the summed side is so many times the result's, or has these lengths.
DEPTH_PER_COLUMN = 4
SCATTER_ROWS = 1024
GRAM_COLUMNS = 2560
PRODUCT_ROWS = 256
PROJECTION_ROWS = 512

# The rows that are sampled for the shift, and for the sizes of ordinary values.
SAMPLE_ENTRIES = 1 << 17
SHIFT_SAMPLE_ROWS = 8, 64  # least and most
SIZE_SAMPLE_ROWS = 16, 256

# Work, in arithmetic operations.
WORK_PER_ENTRY = 2  # to read it
BLAS_SPEEDUP = 16  # operations that BLAS does in the time of one
SPARSE_FIT_PRODUCTS = 100
DENSITY_WORK_PER_ENTRY = 10
SVD_WORK_PER_CUBE_ENTRY = 10
