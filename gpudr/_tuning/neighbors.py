"""Neighbour search, and joining the graph."""

# Candidates beyond the neighbours that are wanted, which settle most near ties.
BRUTE_SPARE = 6
PROBED_ROWS = 2000  # from which a sample of rows shows how many are needed
PROBED_SPARE = 2  # beyond that
MOST_SPARE = 200
TREE_SPARE = 24  # room, which only ties take up

SURPLUS_COPIES = 16  # of points, from which they are worth leaving out

TREE_FEATURES = 4  # that always suit a tree
# Beyond that, a tree is tried where building it costs little beside a look at every pair.
PROBED_FEATURES = 10
POINTS_PER_FEATURE = 1000
MOST_FEATURES = 64
PROBES = 32  # queries
PROBE_NEIGHBORS = 12
# A visit to a node, in the units of `Metric.pair_cost`.
NODE_WORK = 400
NODE_FEATURE_WORK = 28
TREE_QUERY_ROWS = 2048  # in one call
TREE_RADIUS_COUNT = 48  # points that a radius query has room for at first

# Islands are looked for among so many points, and used if this fraction is outside the largest.
ISLAND_POINTS = 1000
ISLAND_FRACTION = 0.02
ISLAND_SAMPLE_ROWS = 1000  # that are looked at first
ISLAND_SPACINGS = 2  # the narrowest gap, in typical distances between nearest pivots
NESTED_ISLAND_FRACTION = 0.75  # of the points, up to which an island is split again
PIVOTS = 48  # in each round
PIVOT_ROUNDS = 2  # after the first, among the strays
STRAY_RATIO = 4  # of a point's distance from its pivot to the median

# Principal components are tried for so many points and features, and kept if they hold this much.
PROJECTED_POINTS = 4000
PROJECTED_FEATURES = 256
PROJECTED_VARIANCE = 0.55
PROJECTED_AXES = 80
FEATURES_PER_AXIS = 6  # the fewest
PROJECTION_SAMPLE_ROWS = 1000
ORDERING_AXES = 8
PRUNED_TILE_SIDE = 512  # a power of two, so that tiles are nodes of the order's tree

# On Dask: the fewest points, the most rows in a task, and the fewest tasks.
SPREAD_POINTS = 50_000
SPREAD_ROWS = 4096
SPREAD_TASKS = 16

SMALLEST_TILE_SIDE = 256  # to which tiles are cut so that threads can share them
LONGEST_INSERTION_LIST = 256  # beyond which insertion loses to sorting

# Bytes on the CPU.
RADIUS_BLOCK_BYTES = 1 << 24  # of whole rows of distances
EDGE_BLOCK_BYTES = 1 << 23  # of edges that may be tied, with their temporaries
RESIDUAL_TILE_BYTES = 1 << 19
RESIDUAL_TILE_COLUMNS = 64  # the fewest

# Joining keeps a table of points by components, once those are large enough and it is small enough.
TABLE_COMPONENT_POINTS = 6
TABLE_BYTES = 1 << 29
# It first tries bounds from pivots, and keeps them while they leave only so many points to search.
SEPARATED_COMPONENT_POINTS = 20
SEARCHED_FRACTION = 1 / 8
# It uses float64 if float32's error exceeds this fraction of the points' spacing along an axis.
JOINING_BLUR = 0.2
SPACING_SAMPLE_ROWS = 24

# In pruning, an edge's support is the Jaccard index of its ends' neighbourhoods, plus a bonus.
MUTUAL_BONUS = 0.1
TRUSTED_SUPPORT = 0.4
TRUSTED_PER_POINT = 4  # edges, the best, whatever their support: a thinner skeleton would crumble
LOPSIDED_RATIO = 1.7  # of an edge to an end's farthest neighbour, beyond which it is never trusted
DETOUR_HOPS = 10  # a shortcut saves more
HOP_PIVOTS = 4
PRUNING_ROUNDS = 3
