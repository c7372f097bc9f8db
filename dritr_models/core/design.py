"""A design matrix that is never written out whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from dritr_models.core.arrays import Array, Index, sample_rows

_CELLS_IN_CACHE = 100_000


@dataclass(frozen=True, eq=False)
class Design:
    """Column blocks side by side, each a matrix whose rows may be multiplied by a factor.

    A-learning's design is ``[(A - π) * W, X]``. Held like this it shares the trial's one matrix of
    covariates, so it takes no memory of its own.
    """

    blocks: tuple[tuple[Array, Array | None], ...]

    @classmethod
    def dense(cls, matrix: Array) -> "Design":
        return cls(((matrix, None),))

    @classmethod
    def of(cls, *blocks: tuple[Array, Array | None]) -> "Design":
        """The blocks as one design. A small one is multiplied out, which is then faster."""
        design = cls(blocks)
        small = design.height * design.width <= 3 * _CELLS_IN_CACHE
        return cls.dense(design.rows(slice(None))) if small else design

    @property
    def height(self) -> int:
        return len(self.blocks[0][0])

    @cached_property
    def width(self) -> int:
        return sum(matrix.shape[1] for matrix, _ in self.blocks)

    def chunks(self) -> Iterator[tuple[slice, "Design"]]:
        """Runs of rows that fit in the processor's cache, so several passes cost as much as one."""
        step = max(2 * _CELLS_IN_CACHE // self.width, 1024)
        if self.height <= 2 * step:
            yield slice(None), self
            return
        for first in range(0, self.height, step):
            part = slice(first, first + step)
            views = {id(matrix): matrix[part] for matrix, _ in self.blocks}
            blocks = ((views[id(m)], None if by is None else by[part]) for m, by in self.blocks)
            yield part, Design(tuple(blocks))

    def times(self, theta: Array) -> Array:
        """``Z @ theta``."""
        total, first = None, 0
        for matrix, factor in self.blocks:
            part = matrix @ theta[first : first + matrix.shape[1]]
            if factor is not None:
                part *= factor
            total = part if total is None else np.add(total, part, out=total)
            first += matrix.shape[1]
        assert total is not None
        return total

    def weighted_sum(self, weights: Array) -> Array:
        """``weights @ Z``."""
        return np.concatenate(
            [(weights if by is None else weights * by) @ matrix for matrix, by in self.blocks]
        )

    def rows(self, index: Index | slice) -> Array:
        """``Z[index]``, as a new matrix."""
        count = len(range(self.height)[index]) if isinstance(index, slice) else len(index)
        columns, widths = np.empty((self.width, count)), [m.shape[1] for m, _ in self.blocks]
        parts = [columns[a:b] for a, b in pairwise(accumulate(widths, initial=0))]
        for j, (matrix, _) in enumerate(self.blocks):
            if j and matrix is self.blocks[j - 1][0]:
                parts[j][:] = parts[j - 1]
            elif isinstance(index, slice) or not matrix.flags.f_contiguous:
                parts[j][:] = matrix[index].T
            else:  # twice as fast as indexing, and with no copy between
                matrix.T.take(index, axis=1, out=parts[j], mode="clip")
        for part, (_, factor) in zip(parts, self.blocks, strict=True):
            if factor is not None:
                part *= factor[index]
        return columns.T

    def gram(self, weights: Array, index: Index | None = None) -> Array:
        """``Z' diag(weights) Z`` over the rows `index`, or over all. Weights may be negative."""
        total = np.zeros((self.width, self.width))
        step = max(_CELLS_IN_CACHE // self.width, 1024)
        for first in range(0, len(weights), step):
            part = slice(first, first + step)
            rows = self.rows(part if index is None else index[part])
            if weights[part].min() < 0:
                total += (rows.T * weights[part]) @ rows
            else:  # a matrix times its own transpose takes half the work
                rows *= np.sqrt(weights[part])[:, None]
                total += rows.T @ rows
        return total

    @cached_property
    def leverage(self) -> Array:
        """Each row's mean square: about 1, and far more for an outlier or a rare category."""
        total, source, squares = np.zeros(self.height), None, np.empty(0)
        for part, chunk in self.chunks():
            for matrix, factor in chunk.blocks:
                if matrix is not source:
                    source, squares = matrix, np.einsum("ij,ij->i", matrix, matrix) / self.width
                total[part] += squares if factor is None else squares * factor * factor
        return total


def redundant_columns(design: Design, order: Index | slice = slice(None)) -> list[int]:
    """The places in `order` of the columns that are linear combinations of earlier ones."""
    sample = sample_rows(design.height, max(1000, 10 * design.width))
    found = _dependent(design.gram(np.ones(len(sample)), sample)[order][:, order])
    if found and len(sample) < design.height:  # a rare category may be missing from the sample
        found = _dependent(design.gram(np.ones(design.height))[order][:, order])
    return found


def _dependent(gram: Array) -> list[int]:
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths <= 1e-10 * lengths.max()] = np.inf
    rest = gram / np.outer(lengths, lengths)
    if np.linalg.eigvalsh(rest)[0] > 1e-10:
        return []
    found = []
    for j in range(len(rest)):
        if rest[j, j] <= 1e-10:
            found.append(j)
        else:
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j:, j] / rest[j, j])
    return found
