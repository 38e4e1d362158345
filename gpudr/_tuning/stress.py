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
TRANSFORM_BLOCK_BYTES = 64 << 20
SAMPLED_POINTS = 1024  # of a large map, on which new points look for their minima first
LARGE_MAP = 4 * SAMPLED_POINTS
SAMPLED_LANDMARKS = 128
MANY_LANDMARKS = 4 * SAMPLED_LANDMARKS

# The search for the lowest minimum. Unlike the numbers above, these may change which one it finds.
SEARCHED_POINTS = 6000  # beyond which the search runs on a sample of the next size
COARSE_POINTS = 1500
SEARCHED_AXES = 7  # with more, points have room to pass each other, and annealing finds no better
ROUGH_EPS = 2e-5  # at which descents are compared
FINISHED_POINTS = 2000  # up to which the classical start is followed to the end first
START_TOLERANCE = 1e-2  # of that start's axes, beyond so many points

# Annealing.
ANNEALED_POINTS = 400
ANNEALED_ORDINAL_POINTS = 256  # since the descent is long enough already
ANNEALED_VERTICES = 6000  # under elastic weights
STRATA = 48
ANNEALED_MAPS = 16  # or fewer, so that they have at most so many pairs:
ANNEALED_PAIRS = 1 << 24
STEPS_PER_POINT = 4
ANNEALING_STEPS = 100, 500  # the fewest and the most
FIRST_BATCH = 1  # pivots
LAST_BATCH = 0.25  # of the points
SETTLING_STEPS = 3  # against all the points, after those
BATCH_PULL = 1.0  # the shares of a batch of pairs of the usual weight, added up
ANNEALING_ENTRIES = 1 << 16  # that the array form takes at a time

# The annealed maps from which a descent follows.
FINALISTS = 3  # and one fewer beyond FINISHED_POINTS
FITTED_FINALISTS = 16  # with a fitted transformation; or fewer, of so many points in all:
FINALIST_POINTS = 1200
MAPS_PER_FINALIST = 3
# Procrustes' disparity by which they must differ.
GAP = 0.005
FITTED_GAP = 0.01
SMALL_GAP = 0.001  # for the places that are left, if all the points were annealed

RELOCATION_PLACES = 16
