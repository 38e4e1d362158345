"""PCA: the choice of a route, and the sizes of blocks."""

SPARE_VECTORS = 16  # that a block solver carries besides the wanted ones, in effect

KRYLOV_APPLIES = 6  # the shorter side over the number of vectors, from which a basis has room
SVD_ENTRIES = 1 << 14  # up to which an SVD takes no longer than the Gram matrix

# Vectors in a block of Lanczos. Two are the fewest that show whether an eigenvalue is repeated.
SPARSE_WIDTH = 2
WIDTH_UNIT = 8  # for dense data, whose block has a whole number of these
AXES_FOR_ONE_UNIT = 20  # the width grows with the root of the number of axes

# Its basis is restarted with so many vectors, and so many blocks, besides the wanted ones.
LANCZOS_SPARE_ROOM = 40
LANCZOS_SPARE_BLOCKS = 8
LANCZOS_CHECKS = 6  # convergence is checked whenever the basis has grown by one part in so many

# Its steps, where the spectrum decays: so many, and enough for so many vectors for each axis.
STEPS_AT_LEAST = 4
VECTORS_PER_AXIS = 3
LANCZOS_MARGIN = 1.5  # it is tried if the alternative takes so many times those steps
SQUARE_MARGIN = 3  # the same on a square matrix, which is solved to more digits
# After this share of the alternative's time, it is given up if it needs so many times all of it.
LANCZOS_TRIAL_SHARE = 0.5
LANCZOS_PATIENCE = 2

# Rough nanoseconds on one core, in float64.
NS_PER_READ = 0.4  # of an entry, by BLAS
NS_PER_TERM = 0.012  # of a symmetric product; a general one takes twice that
NS_PER_STORED_ENTRY = 1  # in a sparse matrix's two products with a vector
NS_PER_PAIR = 3  # of entries in one row, in a sparse matrix's square
NS_PER_DENSIFIED_ENTRY = 1.5
NS_PER_SUMMED_ENTRY = 3  # of the square matrix, for each block of SCATTER_ROWS
NS_PER_SQUARE_ENTRY = 30  # in `eigh`
NS_PER_CUBE_ENTRY = 0.03
NS_PER_VECTOR = 50_000  # the overhead of a step, for each vector in its block
# An estimate: a step's launches and waits, beside arithmetic that is a hundred times as quick.
NS_PER_DEVICE_STEP = 1e8
QR_PRODUCTS = 8  # with one block, that take as long as to orthogonalize it
THREADED_SIDE = 800  # from which BLAS's threads help with a square matrix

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
PRODUCT_ROWS = 512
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

# Small integers are squared in float32 from this shape on, if a sample's variances are this small.
INTEGER_COLUMNS = 256
INTEGER_ROWS = 4096
INTEGER_VARIANCE = 14_000  # a block of SCATTER_ROWS then sums to less than 2^24
