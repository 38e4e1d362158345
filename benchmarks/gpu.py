"""Whole calls on a GPU, warm and with the input on the device: against targets, floors and peers.

A floor is the time of a job's unavoidable traffic or arithmetic, whichever is longer, at the rates
measured at the start. A peer runs at a size that it can finish, and gpudr runs again at that size.
On the tests' emulator, or with --tiny, the jobs run and are compared, but no time is printed.
"""

import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import sklearn
from common import (
    arguments,
    difference,
    fashion,
    header,
    roll,
    row,
    s_curve,
    seconds,
    timed,
    versions,
)
from sklearn import decomposition, manifold

import gpudr
from gpudr._kernels.jit import forms
from gpudr._runtime.devices.device import HOST, device_of, to_host
from gpudr._runtime.devices.gpu import gpu_problem

DTYPES = ("float32", "float64")
SMALL = 5000  # points, at which a job compiles its kernels and is compared with NumPy
TINY = 40
TOLERANCE = 1e-3


class Bench:
    """The device, the data on it, and its clock."""

    def __init__(self, args):
        if problem := gpu_problem():
            raise SystemExit(f"{problem}.")
        import cupy

        self.scale, self.folder, self.tiny = args.scale, args.fashion, args.tiny
        self.images_name = "Fashion-MNIST" if self.folder else "784 synthetic features"
        self.device = device_of(cupy.empty(0))
        is_emulated = "gpu_emulator" in sys.modules
        self.measures = not (is_emulated or args.tiny)
        card = cupy.cuda.runtime.getDeviceProperties(self.device.handle.id)["name"].decode()
        self.name = f"{'An emulated GPU' if is_emulated else card}, CuPy {cupy.__version__}"

    def sized(self, n):
        return TINY if self.tiny else max(TINY, round(n * self.scale))

    def timed(self, call, **options):
        def whole():
            result = call()
            self.device.handle.synchronize()
            return result

        if not self.measures:
            return 1.0, whole()  # a stand-in, which `figure` hides
        return timed(whole, budget=min(1.0, 2 * self.scale), **options)

    def figure(self, text):
        """Whatever is printed of a time goes through here."""
        return text if self.measures else "not timed"

    def seconds(self, time):
        return self.figure(seconds(time))

    def rates(self):
        """Bytes read plus written in a second, and operations in a second for each dtype."""
        source = self.device.full(self.sized(1 << 28), 1.0)
        copy = partial(self.device.xp.copyto, self.device.empty(source.shape), source)
        rates = {"bytes": 2 * source.nbytes / self.timed(copy)[0]}
        side = self.sized(8192)
        for dtype in DTYPES:
            A = self.normal((side, side), dtype)
            rates[dtype] = 2 * side**3 / self.timed(lambda A=A: A @ A)[0]
        return rates

    def normal(self, shape, dtype, seed=0):
        return self.device.xp.random.default_rng(seed).standard_normal(shape, dtype=dtype)

    def roll(self, n, dtype):
        return self.device.asarray(roll(n), dtype)

    def s_curve(self, n, dtype):
        return self.device.asarray(s_curve(n), dtype)

    def images(self, n, dtype):
        """Without Fashion-MNIST, a noisy curved sheet of 12 dimensions in 784."""
        if self.folder:
            return self.device.asarray(fashion(self.folder, n), dtype)
        sheet = self.normal((n, 12), dtype) * self.device.asarray(0.85 ** np.arange(12), dtype)
        curved = self.device.xp.tanh(sheet @ self.normal((12, 784), dtype, 1) / 2)
        return curved + self.normal((n, 784), dtype, 2) / 20

    def table(self, n, dtype):
        return gpudr.pairwise_distances(self.images(n, dtype))

    def tall(self, n, dtype):
        X = self.normal((n, 1000), dtype)
        X *= self.device.asarray(np.arange(1, 1001) ** -0.5, dtype)
        X += 1
        return X


# A job's `ours` and `peer` take the input and return the call to time, which returns a model.


def fitting(make):
    def prepare(X):
        def call():
            model = make()
            model.result = model.fit_transform(X)
            return model

        return call

    return prepare


def map_gap(ours, theirs):
    """Up to the sign of each axis, which rounding can decide."""
    ours, theirs = to_host(ours.result), to_host(theirs.result)
    return difference(ours * np.sign((ours * theirs).sum(axis=0)), theirs)


def stress_excess(ours, theirs):
    """Solvers may stop at different points, and a lower stress is no fault."""
    return max(0.0, float(ours.stress_) / float(theirs.stress_) - 1)


@dataclass
class Job:
    name: str
    sizes: tuple[int, int, int]  # its own, the portable form's and scikit-learn's
    data: Callable
    ours: Callable
    peer: Callable
    gap: Callable
    cost: Callable  # from n and the model: entries moved, and operations in matrix products
    product_dtype: str | None = None  # if not that of the data
    tolerance: float = TOLERANCE


def jobs(bench):
    def both(ours, theirs, **options):
        return fitting(partial(ours, **options)), fitting(partial(theirs, **options))

    isomap = *both(gpudr.Isomap, manifold.Isomap, n_neighbors=10, n_jobs=-1), map_gap
    mds = *both(gpudr.MDS, manifold.MDS, init="classical_mds", n_init=1), stress_excess
    classical = *both(gpudr.ClassicalMDS, manifold.ClassicalMDS, metric="precomputed"), map_gap
    tall = {"n_components": 10, "svd_solver": "covariance_eigh"}  # as "auto" picks at full size
    pca = *both(gpudr.PCA, decomposition.PCA, **tall), map_gap

    def triangle(n, model):
        return n * n / 2, 0

    def matrix(n, model):
        return n * n, 0

    return [
        Job("Isomap, Swiss roll", (100_000, 10_000, 10_000), bench.roll, *isomap, triangle),
        Job(
            f"Isomap, {bench.images_name}",
            (70_000, 5000, 5000),
            bench.images,
            *isomap,
            lambda n, model: (n * n / 2, n * n * 784),
            product_dtype="float32",
        ),
        Job(
            f"metric MDS, {bench.images_name}",
            (50_000, 5000, 2000),
            bench.images,
            *mds,
            lambda n, model: (model.n_iter_ * n * n / 2, n * n * 784),
        ),
        Job("classical MDS, precomputed", (50_000, 50_000, 4000), bench.table, *classical, matrix),
        Job(
            "PCA, 1,000 features, 10 components",
            (1_000_000, 1_000_000, 200_000),
            bench.tall,
            *pca,
            lambda n, model: (2 * n * 1000, n * 1000**2),
            tolerance=1e-2,  # scikit-learn squares float32 data before it centres it
        ),
    ]


def portable(job, X):
    call = job.ours(X)

    def without_kernels():
        with mock.patch.object(forms, "GPU_KERNELS", False):
            return call()

    return without_kernels


def on_cpus(job, X):
    return job.peer(to_host(X))


def on_device(job, X):
    def call():
        with (
            mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"),
            sklearn.config_context(array_api_dispatch=True),
        ):
            return job.peer(X)()

    return call


def targets(bench, only, dtypes):
    """The goals for an H100, in float32. The longest comes last, and a failure ends no other."""
    isomap = partial(gpudr.Isomap, n_neighbors=10)
    classical = partial(gpudr.ClassicalMDS, metric="precomputed")
    one_start = partial(gpudr.MDS, n_init=1)
    images = bench.images_name
    goals = [
        ("PCA, 1,000 features", bench.tall, partial(gpudr.PCA, 10), map_gap, 1_000_000, 0.2),
        ("classical MDS, precomputed", bench.table, classical, map_gap, 50_000, 0.25),
        (f"metric MDS, n_init=1, {images}", bench.images, one_start, stress_excess, 50_000, 1),
        (f"metric MDS, {images}", bench.images, gpudr.MDS, stress_excess, 50_000, 1),
        (f"Isomap, {images}", bench.images, isomap, map_gap, 70_000, 2),
        ("Isomap, noisy S-curve", bench.s_curve, isomap, map_gap, 100_000, 2),
        ("Isomap, noisy S-curve, once", bench.s_curve, isomap, map_gap, 1_000_000, 180),
    ]

    def measure(name, data, make, gap_of, n, goal, dtype):
        X = data(bench.sized(SMALL), dtype)
        gap = gap_of(fitting(make)(X)(), fitting(partial(make, backend="numpy"))(to_host(X))())
        X = data(bench.sized(n), dtype)
        time = bench.timed(fitting(make)(X), warm=not name.endswith("once"))[0]
        applies = len(X) == n and dtype == "float32"
        verdict = bench.figure("yes" if time <= goal else "NO") if applies else "does not apply"
        cells = bench.seconds(time), seconds(goal), verdict, agreement(gap, TOLERANCE)
        row(name, dtype, f"{len(X):,}", *cells)
        return gap <= TOLERANCE

    header("job", "dtype", "n", "measured", "goal (an estimate)", "met", "a small fit, to NumPy's")
    agreed = []
    for goal in goals:
        try:
            agreed += [measure(*goal, dtypes[0])] if only in goal[0] else []
        except Exception:
            traceback.print_exc()
            agreed.append(False)
    return all(agreed)


def agreement(gap, tolerance):
    return f"{'within' if gap <= tolerance else 'DISAGREES by'} {gap:.0e}"


def table(bench, only, dtypes):
    """Prints it, and returns whether all answers agreed."""
    rates, agreed = bench.rates(), []
    products = ", ".join(f"{rates[dtype] / 1e12:.3g} TFLOP/s in {dtype}" for dtype in DTYPES)
    copy = f"{rates['bytes'] / 1e9:.4g} GB/s, read plus written"
    print(f"Copy: {bench.figure(copy)}. Product: {bench.figure(products)}.\n")

    def beside(job, dtype, n, rival):
        X = job.data(bench.sized(n), dtype)
        ours, model = bench.timed(job.ours(X))
        theirs, other = bench.timed(rival(job, X), warm=rival is not on_cpus)
        gap = job.gap(model, other)
        agreed.append(gap <= job.tolerance)
        times = f"{bench.seconds(theirs)} against {bench.seconds(ours)}"
        return f"n={len(X):,}: {times}, {agreement(gap, job.tolerance)}"

    def alone(job, dtype, n):
        time, model = bench.timed(job.ours(job.data(n, dtype)))
        entries, operations = job.cost(n, model)
        floor = max(
            entries * np.dtype(dtype).itemsize / rates["bytes"],
            operations / rates[job.product_dtype or dtype],
        )
        return bench.seconds(time), bench.seconds(floor), bench.figure(f"{time / floor:.3g}")

    rivals = "portable form", "scikit-learn on the CPUs", "scikit-learn on the same array"
    header("job", "dtype", "n", "gpudr", "floor", "ratio to floor", *rivals)
    for job in jobs(bench):
        for dtype in dtypes if only in job.name else ():
            n, *sizes = job.sizes
            sizes.append(n if job.name.startswith("PCA") else 0)
            own = alone(job, dtype, bench.sized(n))
            others = [
                beside(job, dtype, size, rival) if size else "not run"
                for size, rival in zip(sizes, (portable, on_cpus, on_device), strict=True)
            ]
            row(job.name, dtype, f"{bench.sized(n):,}", *own, *others)
    return all(agreed)


def crossover(bench, only, dtypes):
    """Host input under both backends, with the `work` that GPU_CROSSOVER is compared with."""

    def work_of(call):
        with mock.patch("gpudr._runtime.job.select_device", return_value=HOST) as choose:
            call()
        return choose.call_args_list[0].args[2]

    series = [
        ("Isomap, Swiss roll", bench.roll, partial(gpudr.Isomap, n_neighbors=10), 250),
        ("Isomap, 784 features", bench.images, partial(gpudr.Isomap, n_neighbors=10), 250),
        ("metric MDS", bench.images, gpudr.MDS, 125),
        ("classical MDS", bench.table, partial(gpudr.ClassicalMDS, metric="precomputed"), 250),
        ("PCA", bench.tall, partial(gpudr.PCA, 10), 1000),
    ]
    header("job", "dtype", "n", "work", "numpy", bench.device.name)
    verdicts = []
    for name, data, make, first in series:
        for dtype in dtypes if only in name else ():
            since = None
            for n in sorted({bench.sized(first << step) for step in range(7)}):
                X = to_host(data(n, dtype))
                calls = [fitting(partial(make, backend=b))(X) for b in ("numpy", bench.device.name)]
                cpu, gpu = (bench.timed(call)[0] for call in calls)
                work = work_of(calls[0])
                row(name, dtype, f"{n:,}", f"{work:.1e}", bench.seconds(cpu), bench.seconds(gpu))
                since = (since or f"from n={n:,}, work {work:.1e}") if gpu < cpu else None
                if cpu > 2 and since:
                    break
            verdict = f"the GPU wins {since or 'at no size measured'}"
            verdicts.append(f"{name}, {dtype}: {bench.figure(verdict)}.")
    print("", *verdicts, sep="\n")
    return True


if __name__ == "__main__":
    args = arguments(
        __doc__,
        ("--crossover", {"action": "store_true", "help": "find where host input gains from a GPU"}),
        ("--targets", {"action": "store_true", "help": "time the jobs that have a goal"}),
        ("--scale", {"type": float, "default": 1.0, "help": "multiply every n by this"}),
        ("--dtype", {"choices": DTYPES, "help": "only this one"}),
        ("--tiny", {"action": "store_true", "help": "try this script out, and time nothing"}),
    )
    bench = Bench(args)
    print(bench.name, versions(), sep="\n")
    run = crossover if args.crossover else targets if args.targets else table
    if not run(bench, args.only, [args.dtype] if args.dtype else DTYPES):
        raise SystemExit("Some jobs failed, or their answers disagree.")
