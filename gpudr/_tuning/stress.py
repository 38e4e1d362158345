"""Stress MDS."""

# The array form of a pass makes several temporaries for each axis, so it takes few rows at a time.
PORTABLE_ROWS = 64

# Bytes of the map's distances that a thread regresses at a time, in non-metric MDS.
SEGMENT_BYTES = 1 << 21
SHORT_RUN = 40  # tied pairs, up to which a sorting network is quicker than a call of NumPy's sort

# Monotone regression on a GPU.
POOLED_PER_THREAD = 128  # values
HOST_POOLS = 1024  # so few are finished on the host
POOLING_SHRINKAGE = 0.75  # and so are those that a round could not shrink to this share

# A block of new points reads all the fitted ones, so it must be tall enough to use each many times.
TRANSFORM_BLOCK_BYTES = 30 << 20
SAMPLED_POINTS = 1024  # of a large map, on which new points look for their minima first
LARGE_MAP = 4 * SAMPLED_POINTS
