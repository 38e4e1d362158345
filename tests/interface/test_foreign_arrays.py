"""Arrays on devices that neither NumPy nor CuPy can view."""

import array_api_strict as strict
import numpy as np
import pytest
from support import METHODS, assert_close, cloud, make, run_python

import gpudr

X = cloud(60).astype(np.float32)


@pytest.mark.parametrize("name", ["no_float64", "no_x64"])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("method", METHODS)
def test_a_device_without_float64_is_served_by_the_host(method, dtype, name):
    device, values = strict.Device(name), (100 * X).astype(dtype)
    given = strict.asarray(values, device=device)
    model, plain = make(method), make(method)
    for call in ("fit_transform", "transform"):
        result = getattr(model, call)(given)
        assert (result.device, result.dtype) == (device, strict.float32)
        assert_close(result, getattr(plain, call)(values))
    assert model.backend_ == "numpy"


def test_a_tensor_of_another_accelerator_needs_no_cupy():
    torch = pytest.importorskip("torch")

    class Metal(torch.Tensor):
        def __dlpack_device__(self):
            return 8, 0

    Y = gpudr.PCA(2, backend="numpy").fit_transform(torch.asarray(X).as_subclass(Metal))
    assert isinstance(Y, torch.Tensor)
    assert_close(Y, gpudr.PCA(2).fit_transform(X))


def test_jax_results_stay_on_their_devices():
    pytest.importorskip("jax")
    run_python(
        """
        import jax, numpy as np, gpudr
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        X = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)
        mesh = Mesh(np.array(jax.devices()), "rows")
        for where in jax.devices()[1], NamedSharding(mesh, PartitionSpec("rows")):
            given = jax.device_put(X, where)
            for model in gpudr.PCA(3), gpudr.Isomap(n_neighbors=10):
                Y = model.fit_transform(given)
                assert Y.devices() == model.transform(given).devices() == given.devices()
                np.testing.assert_allclose(Y, model.fit_transform(X), atol=1e-5)
        """,
        JAX_PLATFORMS="cpu",
        JAX_NUM_CPU_DEVICES="2",
    )
