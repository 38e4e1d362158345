# Generates three small data sets, and records what R computes for them. Needs MASS and vegan.
#
#   Rscript tests/data/make_r_results.R > tests/data/r_results.json
#
# A matrix is written as a list of rows. R's distances are already in SciPy's condensed order.

set.seed(1)

# Roads between 21 towns, each with its own detour, so that the table is not Euclidean.
towns <- cbind(runif(21, 0, 3000), runif(21, 0, 2000))
roads <- round(dist(towns) * runif(choose(21, 2), 1, 1.5))
classical <- cmdscale(roads, k = 2, eig = TRUE)
cailliez <- cmdscale(roads, k = 2, eig = TRUE, add = TRUE)
lingoes <- vegan::wcmdscale(roads, k = 2, eig = TRUE, add = "lingoes")
sammon <- MASS::sammon(roads, niter = 1000, tol = 1e-9, trace = FALSE)
kruskal <- MASS::isoMDS(roads, maxit = 1000, tol = 1e-9, trace = FALSE)

# Counts of 60 species at 40 sites. Each species thrives near one point of a landscape.
landscape <- as.matrix(dist(cbind(runif(100, 0, 3), runif(100, 0, 1.5))))
expected <- 200 * exp(-2 * landscape[1:40, 41:100]^2)
counts <- matrix(rpois(length(expected), expected), nrow = 40)
bray_curtis <- round(vegan::vegdist(counts, "bray"), 6)
n_neighbors <- 5
isomap <- vegan::isomap(bray_curtis, ndim = 2, k = n_neighbors)

# Four correlated measurements in very different units.
correlated <- matrix(rnorm(200), 50) %*% matrix(runif(16), 4)
measurements <- round(correlated %*% diag(c(4, 80, 15, 1)) + 100, 2)
pca <- prcomp(measurements)

corrected <- function(fit) list(constant = fit$ac, eigenvalues = fit$eig[1:2], points = fit$points)
version_of <- function(package) paste(package, packageVersion(package))

results <- list(
  computed_with = paste("R", getRversion(), version_of("MASS"), version_of("vegan")),
  roads = list(
    condensed_distances = roads,
    cmdscale = list(
      points = classical$points, eigenvalues = classical$eig, goodness_of_fit = classical$GOF
    ),
    cailliez = corrected(cailliez),
    lingoes = corrected(lingoes),
    sammon_stress = sammon$stress,
    isoMDS_stress1 = kruskal$stress / 100
  ),
  isomap = list(
    condensed_distances = bray_curtis,
    n_neighbors = n_neighbors,
    points = isomap$points,
    eigenvalues = isomap$eig[1:2]
  ),
  prcomp = list(data = measurements, variances = pca$sdev^2, scores = pca$x)
)

as_json <- function(value, indent = "") {
  bracketed <- function(items) paste0("[", paste(items, collapse = ", "), "]")
  if (is.list(value)) {
    inner <- paste0(indent, "  ")
    fields <- sprintf('%s"%s": %s', inner, names(value), sapply(value, as_json, inner))
    return(paste0("{\n", paste(fields, collapse = ",\n"), "\n", indent, "}"))
  }
  if (is.character(value)) return(sprintf('"%s"', value))
  if (is.matrix(value)) return(bracketed(apply(value, 1, as_json)))
  numbers <- sprintf("%.15g", value)
  if (length(numbers) == 1) numbers else bracketed(numbers)
}

writeLines(as_json(results))
