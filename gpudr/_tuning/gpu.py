"""The launches of the GPU's path kernels. These are estimates: none has been timed on hardware."""

PHAST_THREADS = 512  # in the one block that takes a batch through the top of a hierarchy
WIDE_LEVEL = 64  # vertices from which a level of a hierarchy gets a launch of its own

# The share of the memory limit that the batches in flight may take.
SHARE_BESIDE_PANELS = 1 / 5
SHARE_ALONE = 1 / 2  # if the geodesics are too many to store

FRONTIER_EDGES = 3  # a deeper frontier repeats visits, and a shallower one takes more rounds
VERTICES_PER_WARP = 8  # a frontier seldom holds more than one vertex in so many
ROUNDS_PER_SYNC = 8
THREAD_DEPTH = 4  # edges on a path over √n, from which a few sources are left to the host

# The host contracts a hierarchy while the GPU waits, so that must repay a far quicker relaxation.
BUDGET_AGAINST_GPU = 0.03  # edges read, for each source and edge
UNNOTICED_BUDGET = 5e7  # in all: about a tenth of a second
