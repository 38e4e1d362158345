"""Neighbour search, and joining the graph."""

# Candidates beyond the neighbours that are wanted, which settle most near ties.
BRUTE_SPARE = 6
TREE_SPARE = 1

# A tree prunes little once there are fewer points than orthants.
TREE_FEATURES = 4  # that always suit a tree
TREE_FEATURES_PER_DOUBLING = 0.7  # of the number of points
TREE_QUERY_ROWS = 512  # in one call
TREE_RADIUS_ROWS = 2048
# A radius query asks for so many neighbours, and then for so many times more until it has all.
TREE_RADIUS_COUNT = 24
TREE_RADIUS_GROWTH = 3
MANY_COPIES = 64  # of one point, from which the surplus is worth leaving out

# Square tiles are cut so that threads can share them: so many to a side, unless they get too small.
TILES_PER_SIDE = 4
SMALLEST_TILE_SIDE = 256
LONGEST_INSERTION_LIST = 256  # beyond which insertion loses to sorting

# Bytes on the CPU.
RADIUS_BLOCK_BYTES = 1 << 24  # of whole rows of distances
EDGE_BLOCK_BYTES = 1 << 23  # of edges that may be tied, with their temporaries
RESIDUAL_TILE_BYTES = 1 << 19
RESIDUAL_TILE_COLUMNS = 64  # the fewest

# Among more components than this, most shortest edges out lead to one of so many neighbours.
JOINING_NEIGHBORS = 16
