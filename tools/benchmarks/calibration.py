"""Speed and memory of calibration, and its landmarks against the exact SVM."""

import tempfile
import time
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import streamhik
from streamhik import HistogramMatcher, MultiKernelClassifier, gram
from tools.corpora.cache import PUBLIC_DATA, cached
from tools.corpora.real import corpus
from tools.harness import ROOT, table
from tools.session import command, idle_cluster, megabytes, seconds, work_folder

FASHION_VIEWS = {"pixels": "hik", "thumbnail": "rbf", "edges": "exp_chi2"}
FASHION_KERNELS = ["--kernel", ",".join(FASHION_VIEWS.values())]
STEP_HEADER = ["Step", "Seconds", "Peak MB", "Result"]
SYNTHETIC_VIEWS = {"counts": "hik", "points": "rbf", "shares": "exp_chi2"}


def median_seconds(*functions, repeats=3):
    """Each function's median CPU time. They take turns, after one run that warms them up."""
    times = np.empty((repeats + 1, len(functions)))
    for repeat, k in np.ndindex(times.shape):
        start = time.process_time()
        functions[k]()
        times[repeat, k] = time.process_time() - start
    return np.median(times[1:], axis=0)


def blocks(session):
    rows, random = max(64, session.rows(2048)), np.random.default_rng(0)
    dense = random.random((2, rows, 512))
    sparse = random.random((2, rows, 1000)) * (random.random((2, rows, 1000)) < 0.05)
    K = gram(*dense).compute()
    matcher = HistogramMatcher().fit(K, gram(dense[0], kernel="rbf"))
    knots = matcher.source_.knots.astype(float)

    def on_one_thread(X, Y):
        return lambda: gram(X, Y).compute(scheduler="synchronous")

    races = {
        ("Dense HIK, 512 features", "`cdist`"): (
            on_one_thread(*dense),
            partial(cdist, *dense, "cityblock"),
        ),
        ("Sparse HIK, 1,000 features at 5% density", "`cdist`"): (
            on_one_thread(*map(sp.csr_array, sparse)),
            partial(cdist, *sparse, "cityblock"),
        ),
        ("Applying a map", f"`np.interp`, {len(knots):,} knots"): (
            partial(matcher.transform, K),
            partial(np.interp, K, knots, matcher.transform(knots).astype(float)),
        ),
    }
    lines = []
    for (job, peer), functions in races.items():
        ours, theirs = median_seconds(*functions)
        lines.append(
            [job, f"{1e3 * ours:.0f}", peer, f"{1e3 * theirs:.0f}", f"{theirs / ours:.1f}x"]
        )
    header = [f"{rows:,} x {rows:,} entries", "ms", "Peer", "Peer's ms", "Speed-up"]
    session.publish("blocks", table(header, lines))


def fashion_images(split, rows):
    text = corpus("fashion")[split == "test"]
    store = streamhik.open_store(cached(f"fashion.{split}.zarr", partial(streamhik.convert, text)))
    return store[:rows], store.labels[:rows]


def fashion_view(name, images):
    images = images.toarray()[:, 1:].reshape(-1, 28, 28)
    if name == "pixels":
        return images.reshape(-1, 784)
    if name == "thumbnail":
        return images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196)
    down, across = np.gradient(images, axis=(1, 2))
    direction = (np.arctan2(down, across) / np.pi * 4).round() % 4
    edges = np.hypot(down, across)[..., None] * (direction[..., None] == np.arange(4))
    return edges.reshape(-1, 4, 7, 4, 7, 4).sum(axis=(2, 4)).reshape(-1, 64)


def fashion_stores(split, rows):
    def build(name, path):
        images, labels = fashion_images(split, rows)
        runs = (slice(start, start + 5000) for start in range(0, rows, 5000))
        streamhik.write_store(path, ((fashion_view(name, images[r]), labels[r]) for r in runs))

    return [cached(f"fashion-{v}-{split}-{rows}.zarr", partial(build, v)) for v in FASHION_VIEWS]


def measured(step, *arguments):
    result, report = command(*arguments)
    return [step, f"{result.seconds:.0f}", f"{result.peak_bytes / 1e6:,.0f}"], report


def counted(session):
    rows = session.rows(60_000)
    train, test = fashion_stores("train", rows), fashion_stores("test", session.rows(10_000))
    with tempfile.TemporaryDirectory() as folder:
        flags = [*FASHION_KERNELS, "--exact", "--memory", "1GB"]
        fit, found = measured(
            f"`calibrate`, {rows:,} rows", "calibrate", *train, f"{folder}/m", *flags
        )
        use, scored = measured("`predict`", "predict", *test, f"{folder}/m", f"{folder}/out")
    fit.append(f"{rows**2:,} entries a kernel, {outcome(found)}, gap {found['gap']:.1e}")
    use.append(f"{scored['accuracy']:.1%} of {scored['rows']:,} test rows")
    session.publish("counted", table(STEP_HEADER, [fit, use]))


def fashion(session):
    """The default calibration. The table of the checkout beside us is only printed."""
    rows = session.rows(60_000)
    train, test = fashion_stores("train", rows), fashion_stores("test", session.rows(10_000))
    few = fashion_stores("train", 600)
    roots = [root for root in (session.beside, ROOT) if root]
    with work_folder() as folder:

        def calibrated(views, root):
            return command("calibrate", *views, folder / "m", *FASHION_KERNELS, root=root)

        def steps(root):
            fitted = calibrated(train, root)
            words = ["predict", *test, folder / "m", folder / "out", "--overwrite"]
            return fitted, command(*words, root=root)

        for root in roots:  # compiles, if that is still to do
            calibrated(few, root)
        results = session.repeat({str(root): partial(steps, root) for root in roots})
    for root in roots:
        (fits, (found, *_)), (uses, (scored, *_)) = (
            zip(*step, strict=True) for step in zip(*results[str(root)], strict=True)
        )
        fit = f"{found['landmarks']:,} landmarks, {outcome(found)}, gap {found['gap']:.1e}"
        use = f"{scored['accuracy']:.2%} of {scored['rows']:,} test rows"
        lines = [
            [f"`calibrate`, {rows:,} rows", f"{seconds(fits):.1f}", megabytes(fits), fit],
            ["`predict`", f"{seconds(uses):.1f}", megabytes(uses), use],
        ]
        if root != ROOT:
            print(f"Beside it:\n\n{table(STEP_HEADER, lines)}\n")
    session.publish("calibrate", table(STEP_HEADER, lines))


def small_jobs(session):
    """Each job alone, and on two workers that are already up."""
    flowers = [PUBLIC_DATA / "flowers17/views.npz", "--kernel", "exp_chi2"]
    rows = max(session.rows(6000), 600)
    jobs = {
        "Flowers": flowers,
        "Flowers, `--combine mkl`": [*flowers, "--combine", "mkl"],
        f"{rows:,} rows of Fashion-MNIST": [*fashion_stores("train", rows), *FASHION_KERNELS],
    }
    lines = []
    with work_folder() as folder, idle_cluster(2) as cluster:
        places = {"alone": [], "on workers": ["--scheduler", cluster.scheduler_address]}
        for title, words in jobs.items():
            run = partial(command, "calibrate", *words, folder / "m")
            run(*places["on workers"])  # so that the kernels are compiled and loaded
            found = session.repeat({name: partial(run, *flags) for name, flags in places.items()})
            times = [f"{seconds(done for done, _ in runs):.1f}" for runs in found.values()]
            lines.append([title, *times, *(runs[0][1]["passes"] for runs in found.values())])
    header = ["Job", "Alone, s", "On two workers, s", "Passes alone", "On workers"]
    session.publish("small-jobs", table(header, lines))


def outcome(found):
    return f"rank error {found['rank_error']:.2e}, template {found['template']}"


def synthetic_blocks(name, rows):
    centres = np.random.default_rng([0, len(name)]).normal(size=(4, 16))
    for start in range(0, rows, 100_000):
        labels = np.random.default_rng(start).integers(4, size=min(100_000, rows - start))
        random = np.random.default_rng([start, *name.encode()])
        X = centres[labels] / 3 + random.normal(size=(len(labels), 16))
        if name == "counts":
            X = random.poisson(np.exp(X - 1))
        elif name == "shares":
            X = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
        yield X.astype(np.float32), labels


def million(session):
    rows = session.rows(10**6)

    def build(name, path):
        streamhik.write_store(path, synthetic_blocks(name, rows))

    views = [cached(f"synthetic-{v}-{rows}.zarr", partial(build, v)) for v in SYNTHETIC_VIEWS]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--kernel", ",".join(SYNTHETIC_VIEWS.values()), "--sampled", "--maps-only"]
        step = f"`calibrate --maps-only`, {rows:,} rows"
        line, found = measured(step, "calibrate", *views, f"{folder}/m", *flags)
    session.publish("million", table(STEP_HEADER, [[*line, outcome(found)]]))


def landmarks(session):
    lines = []
    for rows in (session.rows(3000), session.rows(6000)):
        parts = fashion_images("train", rows), fashion_images("test", session.rows(5000))
        train, test = (
            [fashion_view(name, images) for name in FASHION_VIEWS] for images, _ in parts
        )
        y, truth = (labels for _, labels in parts)
        model = MultiKernelClassifier(list(FASHION_VIEWS.values())).fit(train, y)
        exact = SVC(kernel="precomputed", C=model.C_).fit(model.gram(train).compute(), y)
        ours = 100 * (model.predict(test) == truth)
        theirs = 100 * (exact.predict(model.gram(test, train).compute()) == truth)
        error = (ours - theirs).std(ddof=1) / len(truth) ** 0.5
        difference = f"{ours.mean() - theirs.mean():+.1f} ± {error:.1f}"
        lines.append(
            [f"{rows:,}", model.template_, f"{ours.mean():.1f}", f"{theirs.mean():.1f}", difference]
        )
    header = ["Training rows", "Template", "1,000 landmarks, %", "LIBSVM, %", "Difference"]
    session.publish("landmarks", table(header, lines))
