"""scikit-learn's own tests, from where they are installed, with our classes in place of its."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn

MODULES = [
    "sklearn.decomposition.tests.test_kernel_pca",
    "sklearn.decomposition.tests.test_pca",
    "sklearn.manifold.tests.test_classical_mds",
    "sklearn.manifold.tests.test_isomap",
    "sklearn.manifold.tests.test_mds",
]

# Each is explained in docs/migrating.md.
DIFFERENT = {
    # They read private state, or an attribute that the contract leaves out.
    "test_isomap_clone_bug",
    "test_normalized_stress_auto",
    "test_pca_svd_solver_auto",
    # They expect one solver's restrictions, and svd_solver is only a hint.
    "test_n_components_mle_error",
    "test_n_components_none",
    "test_pca_validation",
    "test_sparse_pca_solver_error",
    # It expects the randomized solver to pick eigenvalues by magnitude, and so to fail.
    "test_precomputed_kernel_not_psd",
    # It expects 1.9's deprecations, and gpudr has the arguments of 1.10.
    "test_future_warning_init_and_metric",
    # It expects whitening to change the likelihood.
    "test_pca_score",
    # It compares the rounding of a stress of zero, to seven digits.
    "test_returned_stress",
    # It expects the default to be one descent, whose map is not turned to its principal axes.
    "test_classical_mds_init_to_mds",
}


def pytest_configure():
    """Runs when the inner pytest loads this file as a plugin."""
    from sklearn import decomposition, manifold

    import gpudr

    decomposition.PCA, manifold.Isomap = gpudr.PCA, gpudr.Isomap
    for module in (manifold, manifold._mds):
        module.MDS, module.smacof = gpudr.MDS, gpudr.smacof
    manifold.ClassicalMDS = gpudr.ClassicalMDS
    decomposition.KernelPCA = gpudr.KernelPCA


@pytest.mark.skipif(
    not sklearn.__version__.startswith(("1.9.", "1.10.")), reason="listed for 1.9 and 1.10"
)
def test_only_the_documented_differences_fail(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    options = ["-q", "-rf", "--tb=no", "-p", "no:cacheprovider", "-p", Path(__file__).stem]
    out = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *MODULES],
        env=os.environ | {"PYTHONPATH": path, "GPUDR_BACKEND": "numpy", "OMP_NUM_THREADS": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    ).stdout
    assert int(re.search(r"(\d+) passed", out)[1]) > 300, out
    assert set(re.findall(r"^FAILED \S*::(\w+)", out, re.MULTILINE)) <= set(DIFFERENT), out
