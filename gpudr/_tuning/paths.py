"""Shortest paths and landmarks."""

# The choice of a route.
SCATTERED_SOURCES = 20  # vertices for each source, from which the searches share no work
MANY_SOURCES = 2048  # from which relaxation gains on Dijkstra even if they are scattered
TABLE_SOURCES = 3  # vertices for each source, up to which a table of all pairs repays its cost
TABLE_BYTES_PER_PAIR = 24  # with the table's copies
DENSE_EDGE_SHARE = 1 / 4  # of all pairs, from which Floyd-Warshall beats SciPy's Dijkstra
LEAST_REACH = 1 / 16  # share of the vertices that a source must reach, for relaxation to pay
REACH_SAMPLES = 5
HIERARCHY_VERTICES = 200  # for each unit of mean degree, from which a hierarchy repays its cost

# Bytes in a batch of Dijkstra's rows.
SEARCH_BYTES = 1 << 18  # small, so that threads can share a few landmarks
DIRECTED_SEARCH_BYTES = 1 << 21  # a directed search may end at once
SCIPY_SEARCH_BYTES = 1 << 23  # SciPy checks the graph on every call

# Tables of all pairs.
TABLE_BLOCK_BYTES = 1 << 18
PIVOTS = 32  # that Floyd-Warshall takes at a time
FLOYD_WARSHALL_BLOCKS = 4  # of rows, which threads share
ELIMINATED_AT_ONCE = 16  # vertices, in one copy of the band
SPARSE_SUBSTITUTION = 8000  # entries, from which it pays to skip the rows that no edge leads to

WAVES = 16  # in which panels are stored: each wave starts from those of the waves before

# Landmarks.
LANDMARK_BLOCK_BYTES = 1 << 28
