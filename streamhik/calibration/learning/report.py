"""One self-contained HTML page about a calibration: inline SVG, no scripts, nothing fetched."""

from collections.abc import Sequence
from html import escape

import numpy as np

from streamhik.calibration.learning.multi_kernel import MultiKernel
from streamhik.calibration.matching.maps import Scaling
from streamhik.calibration.matching.templates import Calibration, Template

_RANKS = (np.arange(100_000) + 0.5) / 100_000
_BINS, _WIDTH, _HEIGHT = 60, 360, 110
_MUCH = 0.1
_CUT = 0.001  # of the entries at each end: a few outliers would squeeze the rest into one bar

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 50rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; font-size: 1.2rem } h3 { margin: 1.4rem 0 0; font-size: 1rem }
table { border-collapse: collapse } th { font-weight: 600 }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.5rem .25rem 0;
         border-bottom: 1px solid #e3e6ea } th { white-space: nowrap }
.note { color: #59636e; font-size: .9rem; margin: .3rem 0 }
.pair { display: flex; flex-wrap: wrap; gap: 0 2rem } figure { margin: 0; flex: 1 1 18rem }
figcaption { font-size: .9rem } svg { width: 100% } svg text { font-size: 11px; fill: #59636e }
.before rect { fill: #8c959f } .after rect { fill: #2a6fbb } line { stroke: #59636e }
"""


def page(model: MultiKernel) -> str:
    calibration = model.calibration
    before = [summary.quantile(_RANKS) for summary in calibration.summaries]
    after = [mapping(values) for mapping, values in zip(calibration.maps, before, strict=True)]
    ranges, shared = [_range(after)] * len(after), "one horizontal axis"
    if isinstance(calibration.maps[0], Scaling):
        ranges, shared = _equally_wide(after), "one scale, each from its own lowest values"
    kernels = []
    for view, summary in enumerate(calibration.summaries):
        counted = "entries" if summary.exact else "sampled entries"
        context = (
            f"{calibration.kernels[view]}; weight {model.weights[view]:.3f}; {summary.count:,} "
            f"{counted} from {summary.min:.4g} to {summary.max:.4g}; "
            f"rank error at most {summary.rank_error:.1e}"
        )
        kernels.append(
            f"<h3>{escape(_title(calibration, view))}</h3><p class=note>{escape(context)}</p>"
            f"<div class=pair>{_figure('before', before[view], _range([before[view]]))}"
            f"{_figure('after', after[view], ranges[view])}</div>"
        )
    return f"""<!doctype html>
<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">
<title>Kernel calibration</title><style>{_STYLE}</style>
<h1>Kernel calibration</h1>{_overview(model)}{_comparison(model)}{_choice(model)}
<h2>Histograms</h2>
<p class=note>Kernel values over pairs of training rows, without the outer {_CUT:.1%} at each end.
The plots on the right share {shared}.</p>{"".join(kernels)}</html>
"""


def _overview(model: MultiKernel) -> str:
    calibration, classifier = model.calibration, model.classifier
    rows = {
        "Training rows": f"{calibration.rows:,}",
        "Template": _title(calibration, calibration.template),
        "Rank error": f"at most {calibration.rank_error:.1e}",
        "Negative share of the spectrum": (
            f"{model.negative_share:.2%} of the combined kernel's, on the landmarks. "
            "Training leaves this part out."
        ),
        "Weights": "learned (MKL)" if model.settings.combine == "mkl" and classifier else "equal",
    }
    if classifier:
        certificate = classifier.certificate
        rows["Classifier"] = (
            f"{len(classifier.classes):,} classes, {classifier.coefficients.shape[1]:,} landmarks, "
            f"C = {certificate.C:.4g}, duality gap {certificate.gap:.1e}"
            + ("" if certificate.converged else " (not converged)")
        )
    if model.validated and model.validated.accuracy is not None:
        rows["Validation"] = validation_score(model)
    if classifier and model.left_out_share:
        rows["Cost of the landmarks"] = landmark_cost(model)
    cells = (f"<tr><th>{name}<td>{escape(text)}" for name, text in rows.items())
    return f"<table>{''.join(cells)}</table>"


def validation_score(model: MultiKernel) -> str:
    assert model.validated
    return f"Accuracy on {model.validated.rows:,} validation rows: {model.validated.accuracy:.1%}"


def landmark_cost(model: MultiKernel) -> str:
    count, share = len(model.embedding.landmarks[0].chosen), model.left_out_share or 0
    advice = " More may raise the accuracy." * (share > _MUCH)
    part = f"about {share:.0%}" if share >= 0.01 else "under 1%"
    return f"{count:,} landmarks leave out {part} of the kernel's variance.{advice}"


def _held_out(model: MultiKernel) -> str:
    if model.validated:
        return "Accuracy on validation rows, of fits to a sample of the training rows"
    return "Cross-validated accuracy on a sample of the training rows"


def _comparison(model: MultiKernel) -> str:
    if not (compared := model.comparison):
        return ""
    rows = [
        (f"{_title(model.calibration, view)}, alone", score, f"{model.weights[view]:.3f}")
        for view, score in enumerate(compared.alone)
    ]
    rows += [("All, plain scaling", compared.scaled, ""), ("All, matched", compared.matched, "")]
    cells = (f"<tr><td>{escape(name)}<td>{score}<td>{weight}" for name, score, weight in rows)
    return (
        f"<h2>Did it help?</h2><p>{'<br>'.join(compared.verdicts())}</p><p class=note>"
        f"{_held_out(model)}, with its standard error. "
        "Kernels are averaged. A difference within two standard errors is called noise.</p>"
        f"<table><tr><th>Kernel<th>Accuracy<th>Weight{''.join(cells)}</table>"
    )


def _choice(model: MultiKernel) -> str:
    calibration = model.calibration
    if not calibration.scores:
        return ""
    rows = (
        f"<tr><td>{escape(_title(calibration, candidate))}<td>{score:.1%}"
        f"<td>{'<b>chosen</b>' if candidate == calibration.template else ''}"
        for candidate, score in calibration.scores.items()
    )
    return (
        f"<h2>Choice of template</h2><p class=note>{_held_out(model)}. "
        "Kernels are averaged. A tie goes to the first.</p>"
        f"<table><tr><th>Candidate<th>Accuracy<th>{''.join(rows)}</table>"
    )


def _title(calibration: Calibration, template: Template) -> str:
    if isinstance(template, int):
        kernel, view = calibration.kernels[template], calibration.names[template]
        return f"Kernel {template}: {kernel.name} on {view}"
    return {
        "mean": "Mean of the quantile functions",
        "scaled": "Plain scaling, no matching",
        "none": "None: the kernels as they are",
    }[template]


def _range(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    cut = int(_CUT * len(_RANKS))
    low, high = min(float(s[cut]) for s in samples), max(float(s[-cut]) for s in samples)
    margin = 0 if high > low else max(abs(low), 1) / 2
    return low - margin, high + margin


def _equally_wide(samples: Sequence[np.ndarray]) -> list[tuple[float, float]]:
    """Give each kernel its own range of one width, since scaled kernels may lie far apart."""
    ranges = [_range([values]) for values in samples]
    width = max(high - low for low, high in ranges)
    return [(low, low + width) for low, _ in ranges]


def _figure(caption: str, values: np.ndarray, limits: tuple[float, float]) -> str:
    counts, _ = np.histogram(values.astype(float), _BINS, limits)
    step = _WIDTH / _BINS
    bars = "".join(
        f'<rect x="{k * step:.1f}" y="{_HEIGHT - height:.1f}" '
        f'width="{step - 0.6:.1f}" height="{height:.1f}"/>'
        for k, height in enumerate(counts / max(counts.max(), 1) * (_HEIGHT - 4))
        if height
    )
    low, high = limits
    digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / (high - low))))
    ticks = "".join(
        f'<text x="{share * _WIDTH}" y="{_HEIGHT + 14}" text-anchor="{anchor}">'
        f"{low + share * (high - low):.{digits}g}</text>"
        for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end"))
    )
    return (
        f"<figure class={caption}><figcaption>{caption.title()}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT + 20}" role="img" aria-label="Histogram {caption}">'
        f'{bars}<line x2="{_WIDTH}" y1="{_HEIGHT}" y2="{_HEIGHT}"/>{ticks}</svg></figure>'
    )
