"""Compares CuPy on the emulator with NumPy, and plants faults that it must catch.

tests/emulator/run python tests/emulator/self_check.py
"""

import os
import subprocess
import sys
import threading
import traceback
from functools import partial

import cupy as cp
import numpy as np
from gpu_emulator import vast
from gpu_emulator.counters import counting

rng = np.random.default_rng(0)
INPUTS = {
    "A": rng.normal(size=(37, 23)),
    "B": rng.normal(size=(23, 41)),
    "S": np.cov(rng.normal(size=(12, 50))),
    "f": rng.normal(size=3000).astype("f"),
    "i": rng.integers(-1000, 1000, 3000),
    "odd": np.array([np.nan, np.inf, -np.inf, 0, -0.0, 2.5, -3.5, 1e300]),
}

# ---- each is evaluated with `xp` as NumPy and as CuPy

EXPRESSIONS = """
A * 2 - A / 3
f * f + 1
A.T[::2] + A[:, 0]
i // 7 + i % 7
(i.astype("i") << 3 ^ i >> 2) & ~i
i.astype("b") * i.astype("h")
(f * 1000).astype("i")
f.astype("e") + f.astype("e")
i.astype("B") > 100
xp.sqrt(abs(A)) + xp.exp(A) + xp.log(abs(A))
xp.sqrt(abs(f)) + xp.exp(f) + xp.log1p(abs(f))
xp.sin(A * 1e7) + xp.cos(A)
xp.sin(f * 1e6) + xp.tanh(f)
xp.arcsin(xp.tanh(A)) + xp.arctan2(A, 1 - A)
abs(A) ** A
abs(f) ** f
xp.round(odd) + xp.floor(odd)
xp.maximum(odd, 1) + xp.fmin(odd, 0)
xp.isnan(odd) + 2 * xp.isfinite(odd) + 4 * xp.signbit(odd)
xp.where(odd > 0, odd, xp.copysign(1, odd))
abs((A + 1j) * (A - 2j))
f.sum(dtype="d")
A.sum(axis=0) + A.mean(axis=0) + A.std(axis=0)
A.max(axis=1) - A.min(axis=1)
odd.max()
A.argmin(axis=1) + f.argmax()
(i > 990).any() & ~(i > 0).all()
xp.count_nonzero(i > 0)
xp.cumsum(i)
xp.cumsum(A, axis=1)
xp.nonzero(i > 500)[0]
f[f > 0]
A[i[:50] % 37, 3:9]
xp.take_along_axis(A, xp.argsort(A, axis=1), 1)
xp.sort(A, axis=0)
xp.partition(f, 5)[5]
xp.unique(i)
xp.bincount(abs(i))
xp.searchsorted(xp.sort(f), f)
xp.concatenate([A, B.T])
xp.tril(A) + xp.eye(37, 23)
xp.asfortranarray(A)
A @ B
B.T.astype("f") @ A.T.astype("f")
A[1:, 2:] @ B[2:, 5]
A[:36].reshape(4, 9, 23) @ B
A[:36].reshape(2, 1, 18, 23) @ B[:, :40].T.reshape(1, 4, 23, 10)
i[:600].reshape(20, 30) @ i[:900].reshape(30, 30)
xp.linalg.eigvalsh(S)
abs(xp.linalg.eigh(S)[1])
xp.linalg.svd(A.astype("f"), compute_uv=False)
(lambda U, s, Vt: U * s @ Vt)(*xp.linalg.svd(A, full_matrices=False))
(lambda U, s, Vt: U * s @ Vt[:23])(*xp.linalg.svd(B))
xp.matmul(*xp.linalg.qr(A))
xp.linalg.cholesky(S)
xp.linalg.solve(S, A[:12])
xp.linalg.solve(xp.stack([S, S @ S]), A[:24].reshape(2, 12, 23))
(lambda w, V: V * w[:, None] @ V.mT)(*xp.linalg.eigh(xp.stack([S, S @ S])))
xp.linalg.norm(A)
""".strip().splitlines()


def agrees(expression):
    with np.errstate(all="ignore"):
        expected = eval(expression, {"xp": np, **INPUTS})
    found = eval(expression, {"xp": cp, **{k: cp.asarray(v) for k, v in INPUTS.items()}}).get()
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    tolerance = 1e-5 if found.dtype == "f" else 1e-12
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


# ---- planted faults: the message, a kernel's body, and how it is launched


def launch(body, threads=64, blocks=1, fill=cp.ones, **options):
    source = f'extern "C" __global__ void planted(float *x) {{ int t = threadIdx.x; {body} }}'
    x = fill(100, "f")  # the pool rounds this up to 128 entries
    cp.RawKernel(source, "planted")((blocks,), (threads,), (x,), **options)
    return x


SHARED = "__shared__ float s[64]; "
FAULTS = [
    ("out-of-bounds read, 0 bytes past", "x[t] = x[t + 37];", {}),
    ("out-of-bounds write, 0 bytes past", "x[t + 37] = 0;", {}),
    ("out-of-bounds write, in shared", SHARED + "s[t + 1] = t; __syncthreads(); *x = s[t];", {}),
    ("out-of-bounds write, in shared", "extern __shared__ int d[]; d[t] = t;", {"shared_mem": 252}),
    ("not device memory", "*x = *(float *)(size_t)(t + 4096);", {}),
    ("misaligned", "*(float *)((char *)x + 2) = 0;", {}),
    ("uninitialised global", "x[t] += 1;", {"fill": cp.empty}),
    ("uninitialised shared", SHARED + "if (t) s[t] = t; __syncthreads(); x[t] = s[63 - t];", {}),
    ("ended without reaching it", "if (t < 40) __syncthreads(); x[t] = 0;", {}),
    (
        "at another barrier",
        "if (t < 32) { x[t] = 1; __syncthreads(); x[t + 1]++; } else __syncthreads();",
        {},
    ),
    ("warp divergence", "if (t & 1) x[t] = __shfl_xor_sync(-1, x[t], 1); __syncthreads();", {}),
    ("too many threads", "x[0] = 0;", {"threads": 1025}),
    ("too much shared memory", "x[0] = 0;", {"shared_mem": 49153}),
    ("too much shared memory", "__shared__ float s[12289]; s[t] = t; x[t] = s[t + *(int *)x];", {}),
    ("failed assertion", "assert(t < 63);", {}),
    ("unknown instruction", 'asm volatile("pmevent 1;");', {}),
]


def refuses(message, call):
    outcome = "nothing was raised"
    try:
        call()
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}"
    assert message in outcome, outcome


def in_child(code, variables=(), **settings):
    environment = os.environ | {f"GPU_EMULATOR_{name}": value for name, value in settings.items()}
    environment.update(variables)
    code = (
        f"import sys; sys.path[0] = {os.path.dirname(__file__)!r}; from self_check import *; {code}"
    )
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(command, env=environment, text=True).strip()


# ---- the rest


def check_warp_operations():
    body = """float v = t; for (int d = 16; d; d /= 2) v += __shfl_xor_sync(-1, v, d);
        x[t] = v + __popc(__ballot_sync(-1, t % 4 == 0)) + __shfl_up_sync(-1, t, 1, 8)
            + __syncthreads_count(t < 5);"""
    t = np.arange(64)
    expected = t.reshape(2, 32).sum(axis=1).repeat(32) + 8 + (t - (t % 8 > 0)) + 5
    assert (launch(body).get()[:64] == expected).all()


def check_single_precision_has_no_subnormals():
    assert float(cp.full(1, 1e-20, "f")[0] * np.float32(1e-20)) == 0


def check_use_after_free():
    stale = cp.ones(100, "f").data.ptr
    kernel = cp.RawKernel('extern "C" __global__ void stale(float *x) { *x = 0; }', "stale")
    refuses("out-of-bounds write", lambda: kernel((1,), (1,), (np.uint64(stale),)))


def check_bounds_in_another_thread():
    caught = []
    overrun = partial(launch, "x[t + 37] = 0;")
    thread = threading.Thread(target=lambda: caught.append(refuses("out-of-bounds", overrun)))
    thread.start()
    thread.join()
    assert caught


def check_uninitialised_memory_outside_kernels():
    refuses("uninitialised", cp.empty(5).get)
    refuses("CUBLAS_STATUS_INVALID_VALUE", lambda: cp.empty((4, 4)) @ cp.ones((4, 4)))
    assert in_child("print((cp.empty(1) + 1).get())", UNINITIALISED="nan") == "[nan]"


def check_order_exposes_races():
    for barrier in "", "__syncthreads();":
        code = f"print(launch('{barrier} *x = t + 64 * blockIdx.x;', blocks=5).get()[0])"
        orders = "forward", "reverse", "shuffle"
        assert len({in_child(code, ORDER=order) for order in orders}) == 3


def check_out_of_memory():
    in_child("refuses('OutOfMemoryError', lambda: cp.empty(2**20 + 1, 'B'))", GIB=str(2**-10))


def check_second_device():
    code = "cp.cuda.Device(1).use(); x = cp.arange(4) + 1; print(x.device.id, x.sum())"
    assert in_child(code, DEVICES="2") == "1 10"


def touch_another_device():
    with cp.cuda.Device(1):
        foreign = cp.ones((10, 10), "f")
    refuses("array of device 1", lambda: launch("x[t] = 0;", fill=lambda *_: foreign.data))
    # CuPy refuses most such calls itself, unless it is misled about the array's device.
    memory = cp.cuda.UnownedMemory(foreign.data.ptr, foreign.nbytes, foreign, device_id=0)
    disguised = cp.ndarray(foreign.shape, "f", cp.cuda.MemoryPointer(memory, 0))
    refuses("array of device 1", lambda: disguised + 1)
    refuses("CUBLAS_STATUS_INVALID_VALUE", lambda: disguised @ disguised)
    assert cp.asarray(foreign).sum() == 100


def check_devices_cannot_read_each_other():
    in_child("touch_another_device()", DEVICES="2")


def check_float64_ratio():
    code = "cp.cuda.Device().attributes['SingleToDoublePrecisionPerfRatio']"
    assert eval(code) == 2
    assert in_child(f"print({code})", FLOAT64_RATIO="64") == "64"


def kept_bits():
    """Of the mantissa, by a float32 product."""
    bits = np.arange(1, 24)
    product = cp.asarray(np.diag(1 + 0.5**bits), "f") @ cp.eye(len(bits), dtype="f")
    return (product.diagonal().get() == 1 + 0.5**bits).sum()


def check_tf32():
    from cupy.cublas import cublas

    assert kept_bits() == 23
    assert in_child("print(kept_bits())", {"CUPY_TF32": "1"}) == "10"
    cublas.setMathMode(cp.cuda.get_cublas_handle(), 3)
    try:
        assert kept_bits() == 10
    finally:
        cublas.setMathMode(cp.cuda.get_cublas_handle(), 0)


def check_pinned_memory():
    pool = cp.get_default_pinned_memory_pool()
    with counting() as counts:
        cp.cuda.alloc_pinned_memory(1 << 24)
    assert counts["pinned_bytes"] == 1 << 24, counts
    with counting() as counts:
        pool.free_all_blocks()
    assert counts["peak_pinned_bytes"] >= -counts["pinned_bytes"] >= 1 << 24, counts


def check_vast_arrays_and_launches():
    x = vast.empty((2**17, 2**16), "f", rows=slice(-1, None), columns=slice(-64, None))
    options = {"blocks": x.size // 64, "fill": lambda *_: x}
    with vast.last_blocks(1):
        launch("x[blockIdx.x * 64ll + t] = t;", **options)
        refuses("out-of-bounds", lambda: launch("x[blockIdx.x * 64 + t] = t;", **options))
    assert (x[-1, -64:].get() == np.arange(64)).all()


def check_a_forked_child_has_no_device():
    cp.ones(1)
    if not (child := os.fork()):
        try:
            refuses("InitializationError", lambda: cp.ones(1) + 1)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def check_library_arguments():
    from cupy.cublas import cublas, syrk

    A, one = cp.asarray(INPUTS["A"]), np.ones(1)
    np.testing.assert_allclose(syrk("N", A).get(), np.triu(INPUTS["A"] @ INPUTS["A"].T))
    head = cp.cuda.get_cublas_handle(), 0, 0, 4, 4, 4, one.ctypes.data
    tail = A.data.ptr, 4, one.ctypes.data, A.data.ptr, 4
    for leading in 3, 1000:
        refuses("INVALID_VALUE", partial(cublas.dgemm, *head, A.data.ptr, leading, *tail))


def check_counters():
    cp.ones(1).get()
    with counting(sites=True) as counts:
        x = cp.asarray(np.ones((10, 10)))
        (x @ (x + x)).get()
    expected = {"launches": 1, "threads": 100, "bytes_read": 1600, "bytes_written": 800}
    expected |= {"syncs": 1, "bytes_to_device": 800, "bytes_to_host": 800, "flops": 2000}
    expected |= {"peak_copy_to_host": 800}
    assert {name: counts[name] for name in expected} == expected, counts
    assert any(name.startswith("syncs@__main__:") for name in counts)


def main():
    checks = [(text, partial(agrees, text)) for text in EXPRESSIONS]
    for message, body, options in FAULTS:
        checks.append((message, partial(refuses, message, partial(launch, body, **options))))
    checks += [(name, check) for name, check in globals().items() if name.startswith("check_")]
    failed = 0
    for name, check in checks:
        try:
            check()
        except Exception:
            failed += 1
            print(f"FAILED {name}\n{traceback.format_exc(limit=-2)}", flush=True)
    print(f"{len(checks) - failed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
