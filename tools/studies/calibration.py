"""Accuracy of calibrated kernels, by the protocols of the histogram-matching paper.

Scalers, templates and C all come from training rows.
"""

import lzma
import sys
from collections import Counter

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

from streamhik import MultiKernelClassifier, TagTransfer
from tools.corpora.cache import PUBLIC_DATA
from tools.harness import table

METHODS = ("LIBSVM average", "average", "scaled", "matched", "MKL", "matched MKL")
BASELINES = {"scaled": "average", "matched": "average", "matched MKL": "MKL"}


def compare(trials, kernels):
    """Each method's test accuracy in each trial, and what cross-validation chose."""
    accuracies, chosen, indefinite = {method: [] for method in METHODS}, Counter(), []
    for train, y, test, truth in trials:
        models = {
            "average": MultiKernelClassifier(kernels, None),
            "scaled": MultiKernelClassifier(kernels, "scaled"),
            "matched": MultiKernelClassifier(kernels, "cv"),
            "MKL": MultiKernelClassifier(kernels, None, "mkl"),
        }
        for model in models.values():
            model.fit(train, y)
        template = models["matched"].template_  # "cv" would repeat the same choice
        models["matched MKL"] = MultiKernelClassifier(kernels, template, "mkl").fit(train, y)
        for method, model in models.items():
            accuracies[method].append(100 * model.score(test, truth))
        plain = models["average"]
        peer = GridSearchCV(SVC(kernel="precomputed"), {"C": np.logspace(-2, 3, 6)}, cv=3)
        peer.fit(plain.gram(train).compute(), y)
        accuracies["LIBSVM average"].append(
            100 * peer.score(plain.gram(test, train).compute(), truth)
        )
        chosen[template] += 1
        indefinite.append(models["matched"].negative_share_)
    return {k: np.array(v) for k, v in accuracies.items()}, chosen, np.array(indefinite)


def mean_and_error(values, sign=""):
    return f"{values.mean():{sign}.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def comparison(studies):
    accuracy, gains = [], []
    for title, (trials, kernels) in studies.items():
        found, chosen, negative = compare(trials, kernels)
        accuracy.append([title, len(negative), *(mean_and_error(found[m]) for m in METHODS)])
        pairs = [*BASELINES.items(), ("matched", "scaled")]
        gains.append(
            [
                title,
                *(mean_and_error(found[a] - found[b], "+") for a, b in pairs),
                f"{chosen['scaled'] / len(negative):.0%}",
                f"{(negative > 0).mean():.0%}",
            ]
        )
        print(accuracy[-1], gains[-1], chosen, file=sys.stderr)
    differences = [f"{a} - {b}" for a, b in pairs]
    return (
        table(["Accuracy, %", "trials", *METHODS], accuracy)
        + "\n\n"
        + table(["Paired difference", *differences, "scaling chosen", "indefinite"], gains)
    )


def per_class_splits(y, train, skipped, test, trials):
    for trial in range(trials):
        random = np.random.default_rng(trial)
        by_class = [random.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
        yield (
            np.concatenate([rows[:train] for rows in by_class]),
            np.concatenate([rows[train + skipped :][:test] for rows in by_class]),
        )


def trials_of(views, y, splits, standardize):
    for train, test in splits:
        scalers = [StandardScaler(with_mean=standardize, with_std=standardize) for _ in views]
        fitted = [
            s.fit(view[train]).transform(view) for s, view in zip(scalers, views, strict=True)
        ]
        yield [view[train] for view in fitted], y[train], [view[test] for view in fitted], y[test]


def npz_views(name):
    with np.load(PUBLIC_DATA / name / "views.npz") as file:
        return [file[key].astype(float) for key in file if key != "y"], file["y"]


def table4(share):
    views, y = npz_views("mfeat")
    splits = list(per_class_splits(y, 20, 0, 20, max(2, round(50 * share))))
    studies = {"mfeat": (trials_of(views, y, splits, True), "rbf")}
    for name in ("Sonar", "Heart"):
        X, labels = load_svmlight_file(PUBLIC_DATA / f"uci/{name.lower()}.svm")
        folds = RepeatedStratifiedKFold(
            n_splits=3, n_repeats=max(1, round(10 * share)), random_state=0
        )
        trials = trials_of([X.toarray()], labels, folds.split(X, labels), True)
        studies[name] = (trials, ["linear", "poly", "rbf"])
    kernels = [f"rbf:gamma={1 / view.shape[1]}" for view in views]
    studies["mfeat, raw, gamma = 1/d"] = (trials_of(views, y, splits, False), kernels)
    return comparison(studies)


def flowers(share):
    views, y = npz_views("flowers17")
    views = [normalize(view, "l1") for view in views]
    splits = per_class_splits(y, 40, 20, 20, max(2, round(10 * share)))
    return comparison({"flowers17": (trials_of(views, y, splits, False), "exp_chi2")})


def tags(share):
    rows = []
    for name in ("corel5k", "bibtex"):
        (train, train_tags), (test, test_tags) = (multilabel(name, s) for s in ("train", "test"))
        test.resize(test.shape[0], train.shape[1])
        kept = round(share * train.shape[0])
        train, train_tags = train[:kept], train_tags[:kept]
        idf = TfidfTransformer().fit(train)
        lsa = TruncatedSVD(64, random_state=0).fit(idf.transform(train))
        old, new = (
            [X, idf.transform(X), normalize(lsa.transform(idf.transform(X)))] for X in (train, test)
        )
        metrics = ["l1", "l2", "l2"]
        runs = {f"{title} alone": ([k], None) for k, title in enumerate(("raw", "tf-idf", "LSA"))}
        for title, template in {"sum": None, "scaled": "scaled", "matched": "cv"}.items():
            runs[title] = ([0, 1, 2], template)
        for title, (used, template) in runs.items():
            model = TagTransfer([metrics[k] for k in used], template)
            model.fit([old[k] for k in used], train_tags)
            found = model.evaluate([new[k] for k in used], test_tags)
            title += f" (template {model.template_})" if template == "cv" else ""
            recalled = f"{found['recalled']} of {len(set().union(*test_tags))}"
            rows.append(
                [name, title, f"{found['precision']:.3f}", f"{found['recall']:.3f}", recalled]
            )
            print(rows[-1], file=sys.stderr)
    return table(["Data", "Distances", "Precision", "Recall", "Tags recalled"], rows)


def multilabel(name, split):
    with lzma.open(PUBLIC_DATA / f"multilabel/{name}-{split}.svm.xz") as file:
        return load_svmlight_file(file, multilabel=True, zero_based=True)


PARTS = {"table4": table4, "flowers": flowers, "tags": tags}
