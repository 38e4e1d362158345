"""Blocks, threads and the choice of a backend."""

# Bytes in a block on the CPU.
BLOCK_BYTES = 1 << 22  # stays in the last-level cache
SMALL_BLOCK_BYTES = 1 << 20  # for work that makes several temporaries
TILE_BYTES = 1 << 19  # for a square tile and its transpose, in the second-level cache
CONDENSED_ROWS = 128  # in a panel of a condensed table: tall, so that its columns are long runs
VIEW_BLOCK_BYTES = 1 << 25  # a view costs no memory, and each block a turn at Python's lock
ROWS_FOR_THREADS = 256  # from which rows are cut into two blocks for each thread

# A GPU wants few, large launches.
GPU_BLOCK_BYTES = 1 << 30
PINNED_BYTES = 1 << 24  # of each of the two buffers through which a large array is uploaded
GPU_CACHED_BYTES = 1 << 30  # that a job may leave in CuPy's pool, where PyTorch cannot use them

# Work is counted in arithmetic operations.
THREADED_WORK = 4e6  # below which starting a thread costs more than it saves
THREADED_STRESS_POINTS = 600  # below which threads of MDS mostly wait for Python's lock
ONE_BLAS_THREAD_WORK = 1e6  # from which BLAS is held to one thread

# The work for each pair of points, in a whole call.
NEIGHBOR_WORK = 2
GEODESIC_WORK = 100
CLASSICAL_WORK = 30
GOWER_WORK = 10
STRESS_WORK = 300
STRESS_TRANSFORM_WORK = 500
MATRIX_WORK = 100  # for an n x n attribute

# A plot samples about so many distances, from at least so many sources.
SAMPLED_DISTANCES = 4_000_000
SAMPLED_SOURCES = 16

# These are estimates until `benchmarks/gpu.py --crossover` has run on hardware.
GPU_CROSSOVER = 2e9  # the work below which launches and transfers outweigh a GPU's speed
BEST_FLOAT64_RATIO = 2  # float32's speed over float64's, on the cards that the crossover is for
LANES_PER_THREAD = 32  # float64 lanes that a GPU needs for each host thread, to gain on the host

# On a Dask cluster, a task should be short, so that cancelling or losing it is cheap, yet long
# beside its result.
TASK_PAIRS = 1 << 28
TASK_ROWS = 4096
STRIPS_PER_SHARE = 16
STRIP_ROWS = 128  # a strip is a multiple of this: whole batches of sources, in either dtype
SUMMED_AT_ONCE = 4  # partial results
