"""One process from those of several variables, at a cost that grows about as their number."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import squared_norm
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Samples
from xfda.numerics.fpca.components import count_for, split
from xfda.numerics.fpca.conditional import Expectations, NoisyProcess

LINKED_FACTORS, FEWEST_LINKED = 48, 3
"""The variables' leading components that may be correlated: in all, and at least for each.
A sample costs the cube of their number."""

LINKED_SHARE = 0.999
"""Components beyond this share of a variable's variance add more error than information."""

LINKING_STEPS = 10
"""Of EM. Only the correlations are still to be found, and the leading ones settle first."""


def linked(
    samples: Samples, processes: Sequence[NoisyProcess], domains: Sequence[Domain]
) -> NoisyProcess:
    """EM finds how the leading components vary together. The others stay independent."""
    if len(processes) == 1:
        return processes[0]
    most = max(LINKED_FACTORS // len(processes), FEWEST_LINKED)
    parts = [_parted(p.roots[0], d, most) for p, d in zip(processes, domains, strict=True)]
    leading, trailing = zip(*parts, strict=True)
    noise = np.concatenate([each.noise for each in processes])
    # Meanwhile the others count as noise.
    rest = [(root**2).sum(0) @ d.weights for root, d in zip(trailing, domains, strict=True)]
    roots = split(scipy.linalg.block_diag(*leading), domains)
    joint = NoisyProcess([each.means[0] for each in processes], roots, noise + rest)
    for _ in range(LINKING_STEPS):
        joint = samples.reduce(partial(Expectations.of, joint)).maximised(joint)
    root = np.vstack([np.hstack(joint.roots), scipy.linalg.block_diag(*trailing)])
    return NoisyProcess(joint.means, split(root, domains), noise)


def _parted(root: Array, domain: Domain, most: int) -> tuple[Array, Array]:
    """The root as its leading principal components, and the others."""
    weighted = root * np.sqrt(domain.weights)
    values, vectors = np.linalg.eigh(weighted @ weighted.T)
    count = min(count_for(LINKED_SHARE * squared_norm(weighted).sum(), values[::-1]), most)
    rotated = vectors.T[::-1] @ root
    return rotated[:count], rotated[count:]
