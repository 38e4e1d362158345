"""How much a picture holds before it is drawn from a sample, which it then says."""

MOST_POINTS = 60_000  # that Matplotlib draws, or a browser with no GPU turns, in about a second
MOST_EDGES = 100_000  # in about a second
RASTERIZED_FROM = 5000  # markers or edges: a vector file with each of more is slow to open
ROUND_SOLID_MARKERS = 5000  # up to which an interactive 3-D map has them; squares turn faster

MOST_LABELS = 500  # more than a page has room for
LABEL_POSITIONS = 1200  # tried for each label
LABELS_OFF_LEADERS = 100  # up to which labels also keep off each other's lines, which is slower
LABEL_OBSTACLES = 1000  # points that labels keep off

# Of a table of distances, a Shepard plot looks among so many points: too few to compile anything.
SHEPARD_POINTS = 700
SHEPARD_POINTS_WITH_GAPS = 2000
ROW_WORK = 1e4  # for each point, to sample a model's own distances

MEASURED_GEODESICS = 30_000_000  # that compare finds: all those of 5,000 points, and no more
FEWEST_MEASURED = 100  # points, however many their geodesics
WHOLE_SPECTRUM_POINTS = 2000  # up to which a scree plot finds every eigenvalue
