"""PCA, kernel PCA, classical MDS, stress MDS and Isomap: exact and fast, on NumPy or CuPy."""

from gpudr import metrics, plot
from gpudr._estimators.classical_mds import ClassicalMDS
from gpudr._estimators.isomap import Isomap
from gpudr._estimators.kernel_pca import KernelPCA
from gpudr._estimators.mds import MDS, smacof
from gpudr._estimators.pca import PCA
from gpudr._functions import kneighbors_graph, pairwise_distances, shortest_path
from gpudr._ordination import fit_variables, procrustes
from gpudr._runtime.config import config_context, get_config, set_config

__version__ = "0.3.0"

__all__ = [
    "MDS",
    "PCA",
    "ClassicalMDS",
    "Isomap",
    "KernelPCA",
    "config_context",
    "fit_variables",
    "get_config",
    "kneighbors_graph",
    "metrics",
    "pairwise_distances",
    "plot",
    "procrustes",
    "set_config",
    "shortest_path",
    "smacof",
]

# Pickles name a class by its module, and only this one is a promise.
for _estimator in (PCA, ClassicalMDS, MDS, Isomap, KernelPCA):
    _estimator.__module__ = __name__
