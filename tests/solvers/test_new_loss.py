import subprocess
import sys

import numpy as np

from tests.reference import counts, gram

LEAST_SQUARES = """
from typing import NamedTuple
from streamhik.runtime.compiler import method

class LeastSquares(NamedTuple):
    smooth: bool = True

    @method
    def terms(self, alpha, margin, cost):
        return cost * (1 - margin) ** 2, alpha - alpha**2 / (4 * cost)

    @method
    def slope(self, alpha, margin, cost):
        return 1 - margin - alpha / (2 * cost)

    @method
    def step(self, alpha, margin, cost, diagonal):
        return alpha + self.slope(alpha, margin, cost) / (diagonal + 1 / (2 * cost))

    @method
    def clearance(self, alpha, margin, cost):
        return 0.0

LOSS = LeastSquares()
"""


def test_a_new_loss_is_one_file_and_its_name(tmp_path):
    """In a process of its own, which loads the package's kernels and adds none to their cache."""
    (tmp_path / "least_squares.py").write_text(LEAST_SQUARES)
    X, y = counts()
    np.savez(tmp_path / "rows", X=X, y=y)
    script = """
import numpy as np
from streamhik import HIKClassifier
from streamhik.solvers import losses
from streamhik import options
from streamhik.runtime import kernel_cache
kernel_cache._cache_class().save_overload = lambda *_: None
losses.__path__.append(".")
options.TABLE["loss"].check.choices.append("least_squares")
X, y = np.load("rows.npz").values()
model = HIKClassifier(0.05, bias=-1, loss="least_squares", tol=1e-6).fit(X, y)
np.save("scores", model.decision_function(X))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    K = gram(X, np.minimum)
    expected = K @ np.linalg.solve(K + np.eye(len(K)) / 0.1, 2 * y - 1)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=5e-3)
