"""The ways to choose a term's frequencies. Each gives them, with weights that sum to 1."""

import math

import numpy as np
from scipy import special

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles
from nbkernels.features._rotations import Rotations, block_size, draw_rotations
from nbkernels.features._spectrum import Term

Generator = np.random.Generator
_EDGE = 2.0**-33  # Levels stay this far from 0 and 1, where quantiles are infinite.
_MOST_HERMITE_NODES = 300  # Beyond this, the outer weights underflow.


def _levels(generator: Generator, *shape: int) -> Doubles:
    return generator.uniform(_EDGE, 1 - _EDGE, shape)


def _equal(frequencies: Doubles) -> tuple[Doubles, Doubles]:
    return frequencies, np.full(len(frequencies), 1 / len(frequencies))


def _from_normals(term: Term, normals: Doubles, generator: Generator) -> tuple[Doubles, Doubles]:
    levels = (_levels(generator, len(normals), size) for size in term.dimensions()[1:])
    return _equal(term.frequencies(normals, *levels))


def independent(term: Term, count: int, generator: Generator) -> tuple[Doubles, Doubles]:
    """Plain Monte Carlo (Rahimi and Recht, 2007)."""
    return _from_normals(term, generator.standard_normal((count, term.dimensions()[0])), generator)


def _refuse_cauchy(term: Term, variant: str) -> None:
    if term.cauchy.any():
        raise InputError(
            f'variant "{variant}" is not valid for Laplacian, whose frequencies have no uniform '
            'direction: use "sobol" or "random"'
        )


def orthogonal(term: Term, count: int, generator: Generator) -> tuple[Doubles, Doubles]:
    """Blocks of orthogonal directions, with the lengths of normal vectors (Yu and others, 2016)."""
    _refuse_cauchy(term, "orthogonal")
    d = term.dimensions()[0]
    if d == 0:
        return independent(term, count, generator)
    size = min(d, count)
    Q, R = np.linalg.qr(generator.standard_normal((-(-count // size), d, size)))
    Q *= np.sign(np.diagonal(R, axis1=1, axis2=2))[:, None]  # LAPACK's signs are not random.
    lengths = np.sqrt(generator.chisquare(d, (count, 1)))
    return _from_normals(term, lengths * Q.transpose(0, 2, 1).reshape(-1, d)[:count], generator)


def sobol(term: Term, count: int, generator: Generator) -> tuple[Doubles, Doubles]:
    """Scrambled Sobol points, through each variable's quantile function."""
    from scipy.stats import qmc

    normal, heavy, mixing = term.dimensions()
    if normal + heavy + mixing > qmc.Sobol.MAXDIM:
        raise InputError(f'variant "sobol" takes at most {qmc.Sobol.MAXDIM} columns')
    sequence = qmc.Sobol(max(normal + heavy + mixing, 1), seed=generator)
    points = np.clip(sequence.random_base2((count - 1).bit_length())[:count], _EDGE, 1 - _EDGE)
    # The first coordinates of the sequence are its most even, and a mixing variable counts most.
    mixings, normals, heavies, _ = np.split(points, np.cumsum([mixing, normal, heavy]), axis=1)
    return _equal(term.frequencies(special.ndtri(normals), heavies, mixings))


def _grid_sizes(axes: int, count: int) -> list[int]:
    """Nearly equal sizes whose product is at most 2 count. The first is even, to be halved."""
    if axes > math.log2(2 * count):
        raise InputError(
            f'variant "quadrature" needs n_features of at least 2^{axes} for a term of this '
            'kernel: use "sobol"'
        )
    sizes, strides = [2] * axes, [2] + [1] * (axes - 1)
    while room := [
        a
        for a in range(axes)
        if math.prod(sizes) // sizes[a] * (sizes[a] + strides[a]) <= 2 * count
    ]:
        axis = min(room, key=sizes.__getitem__)
        sizes[axis] += strides[axis]
    return sizes


def quadrature(term: Term, count: int, generator: Generator) -> tuple[Doubles, Doubles]:
    """A product rule: Gauss-Hermite for normal variables, and the midpoint rule for levels.

    A frequency and its negative give the same kernel, so half of the grid is enough. Frequencies
    that the grid leaves over have no weight.
    """
    normal, heavy, mixing = term.dimensions()
    nodes, weights = np.empty((1, 0)), np.ones(1)
    for axis, size in enumerate(
        _grid_sizes(normal + heavy + mixing, count) if normal + heavy else []
    ):
        if axis < normal:
            points, masses = special.roots_hermitenorm(min(size, _MOST_HERMITE_NODES))
        else:
            points, masses = (np.arange(size) + 0.5) / size, np.ones(size)
        if axis == 0:
            points, masses = points[len(points) // 2 :], masses[len(points) // 2 :]
        nodes = np.c_[np.repeat(nodes, len(points), axis=0), np.tile(points, len(nodes))]
        weights = np.outer(weights, masses / masses.sum()).ravel()
    frequencies = term.frequencies(*np.split(nodes, [normal, normal + heavy], axis=1))
    spare = count - len(weights)
    return np.pad(frequencies, ((0, spare), (0, 0))), np.pad(weights, (0, spare))


def common_pattern(term: Term) -> Doubles | None:
    """Column variances, at most 1, to which each of the term's is proportional, if any exist."""
    patterns = [
        p / p.max() for p in (term.variance, *(m.pattern for m in term.mixtures)) if p.any()
    ]
    if all(np.allclose(pattern, patterns[0], rtol=1e-12, atol=0) for pattern in patterns):
        return patterns[0] if patterns else term.variance
    return None


def hadamard(term: Term, count: int, generator: Generator) -> Rotations:
    """As `orthogonal`, with directions that are applied by fast transforms and never stored."""
    _refuse_cauchy(term, "hadamard")
    pattern = common_pattern(term)
    if pattern is None:
        raise InputError(
            'variant "hadamard" is not valid for a product of a Matern or RationalQuadratic kernel '
            'with one on other columns or length scales: use "orthogonal"'
        )
    variances = term.variance.max() + sum(
        m.pattern.max() * m.quantile(_levels(generator, count)) for m in term.mixtures
    )
    lengths = np.sqrt(variances * generator.chisquare(block_size(len(pattern)), count))
    return draw_rotations(generator, np.sqrt(pattern), lengths)
