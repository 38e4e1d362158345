# Generates a small survey, and records what vegan computes from its map. Needs vegan.
#
#   Rscript tests/data/make_vegan_results.R > tests/data/vegan_results.json
#
# A matrix is written as a list of rows.

suppressPackageStartupMessages(library(vegan))
pdf(NULL)  # or ordiellipse leaves a file of plots behind
set.seed(1)

# Counts of 12 species at 24 sites. Each species thrives near one point of a landscape.
places <- cbind(runif(36, 0, 3), runif(36, 0, 1.5))
expected <- 40 * exp(-as.matrix(dist(places))[1:24, 25:36]^2)
counts <- matrix(rpois(length(expected), expected), nrow = 24)
noisy <- function(values, sd) round(values + rnorm(24, sd = sd), 2)
env <- data.frame(
  moisture = noisy(20 * places[1:24, 1], 10),
  pH = noisy(6 - places[1:24, 2], 0.6),
  slope = noisy(10, 3)
)
use <- cut(noisy(places[1:24, 1], 1.5), c(-Inf, 1, 2, Inf), c("arable", "grazed", "mown"))

points <- round(metaMDS(vegdist(counts), trace = 0)$points, 6)
moved <- round(cmdscale(vegdist(decostand(counts, "hellinger"), "euclidean")) + 3, 6)
fit <- envfit(points, cbind(env, use), permutations = 9999)

aligned <- function(...) {
  fit <- procrustes(points, moved, ...)
  list(
    ss = fit$ss, scale = fit$scale, rotation = fit$rotation,
    translation = c(fit$translation), residuals = residuals(fit)
  )
}
ellipses <- function(kind) {
  found <- ordiellipse(points, use, kind = kind, conf = 0.95, draw = "none")
  lapply(found, function(ellipse) ellipse[c("center", "cov", "scale")])
}

results <- list(
  computed_with = paste("R", getRversion(), "vegan", packageVersion("vegan")),
  counts = counts,
  envfit_vectors = list(
    points = points,
    env = list(columns = names(env), values = as.matrix(env)),
    arrows = unclass(fit$vectors$arrows), r2 = fit$vectors$r, p_9999 = fit$vectors$pvals
  ),
  envfit_factor = list(
    points = points, groups = as.character(use), levels = levels(use),
    centroids = fit$factors$centroids, r2 = fit$factors$r, p_9999 = fit$factors$pvals
  ),
  wascores = list(points = points, plain = wascores(points, counts)),
  procrustes = list(
    target = points, moved = moved,
    plain = aligned(), unscaled = aligned(scale = FALSE), symmetric = aligned(symmetric = TRUE)
  ),
  ordiellipse_se_95 = ellipses("se"),
  ordiellipse_sd_95 = ellipses("sd")
)

as_json <- function(value, indent = "") {
  bracketed <- function(items) paste0("[", paste(items, collapse = ", "), "]")
  if (is.list(value)) {
    inner <- paste0(indent, "  ")
    fields <- sprintf('%s"%s": %s', inner, names(value), sapply(value, as_json, inner))
    return(paste0("{\n", paste(fields, collapse = ",\n"), "\n", indent, "}"))
  }
  if (is.matrix(value)) return(bracketed(apply(value, 1, as_json)))
  items <- sprintf(if (is.character(value)) '"%s"' else "%.15g", value)
  if (length(items) == 1) items else bracketed(items)
}

writeLines(as_json(results))
