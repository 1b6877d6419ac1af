"""Minimise `w @ gram @ w / 2 - linear @ w + constant` plus an elastic-net penalty.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) finds which coefficients are not zero, but
crawls where columns are correlated. With those signs fixed the problem is linear, and a Cholesky
factor solves it outright (Osborne, Presnell and Turlach 2000). Sweeps go on until they have cost as
much as that factor would. The factor is kept, so along a path each alpha costs only its changes.
"""

from typing import NamedTuple

import numpy as np

from fastreg.kernels.jit import inline, kernel, subroutine
from fastreg.kernels.lasso.cholesky_update import DEPENDENT, INDEFINITE, append, remove, solve
from fastreg.kernels.lasso.penalty import ROUNDING, PenaltyWeights, coordinate_minimum, duality_gap

EXACT = 1e-13  # the relative gap at which polishing ends

# Work is counted in multiplications.
FREE_WORK = 3e6  # not worth saving
_PER_CALL = 5e8  # then Python gets its turn, and Ctrl-C with it
POLISHING_ROUNDS = 20


class Quadratic(NamedTuple):
    """All arrays are read-only. `gram` may be larger than the others: its corner counts."""

    gram: np.ndarray
    linear: np.ndarray
    constant: float
    norms: np.ndarray  # the roots of the diagonal; 0 holds a coefficient at zero


class State(NamedTuple):
    """What one call leaves to the next."""

    coef: np.ndarray
    slope: np.ndarray  # linear - gram @ coef
    upper: np.ndarray  # the Cholesky factor of the members' gram + ridge
    members: np.ndarray  # the factor's columns in its order, and in the last place their number
    diagonal: np.ndarray  # what each column had there when it joined the factor; 0 for the others
    step: np.ndarray  # scratch
    spare: np.ndarray  # scratch


class Trace(NamedTuple):
    """A row for each alpha. `rounds` and `work` start at zero."""

    coef: np.ndarray
    objective: np.ndarray
    gap: np.ndarray  # a bound on objective - optimum
    noise: np.ndarray  # the gap that rounding alone can explain
    rounds: np.ndarray
    work: np.ndarray


@inline
def _move(problem: Quadratic, state: State, j: int, change: float) -> None:
    slope, gram = state.slope, problem.gram
    for i in range(len(slope)):
        slope[i] -= change * gram[j, i]


@subroutine
def _refresh(problem: Quadratic, state: State) -> None:
    """Compute the slope anew, without the rounding that its updates have gathered."""
    coef, slope, gram = state.coef, state.slope, problem.gram
    for j in range(len(coef)):
        slope[j] = problem.linear[j]
    a = b = c = held = 0
    for j in range(len(coef)):
        held += coef[j] != 0
        if held == 4:  # memory yields four rows together faster than one at a time
            wa, wb, wc, wj, held = coef[a], coef[b], coef[c], coef[j], 0
            for i in range(len(coef)):
                slope[i] -= wa * gram[a, i] + wb * gram[b, i] + wc * gram[c, i] + wj * gram[j, i]
        elif coef[j] != 0:
            a, b, c = j, a, b
    for j in (a, b, c):
        if held > 0:
            _move(problem, state, j, coef[j])
            held -= 1


@subroutine
def _sweep(
    problem: Quadratic,
    penalty: PenaltyWeights,
    alpha: float,
    state: State,
    settled: bool,
    noise: float,
) -> int:
    """The work of minimising over each coordinate in turn.

    If the support is `settled`, only the others move, and not on a slope that is mere rounding.
    """
    coef, moves = state.coef, 1
    slack = np.sqrt(ROUNDING * noise) / 4 if settled else 0.0
    for j in range(len(coef)):
        if problem.norms[j] == 0 or (settled and coef[j] != 0):
            continue
        square = problem.norms[j] ** 2
        correlation, curvature = state.slope[j] + square * coef[j], square + alpha * penalty.l2[j]
        l1 = alpha * penalty.l1[j] + slack * problem.norms[j]
        best = coordinate_minimum(correlation, curvature, l1, penalty.positive)
        if best != coef[j]:
            _move(problem, state, j, best - coef[j])
            coef[j] = best
            moves += 1
    return moves * len(coef)


@subroutine
def _price(problem: Quadratic, penalty: PenaltyWeights, alpha: float, state: State) -> float:
    """The work of extending the factor to the support. One built for another ridge is dropped."""
    support = factored = 0
    stale = False
    for j in range(len(state.coef)):
        support += state.coef[j] != 0
        if state.diagonal[j] != 0:
            factored += state.coef[j] != 0
            wanted = problem.norms[j] ** 2 + alpha * penalty.l2[j]
            stale |= abs(state.diagonal[j] - wanted) > 1e-15 * wanted
    if stale:
        state.members[-1] = factored = 0
        for j in range(len(state.coef)):
            state.diagonal[j] = 0.0
    return 0.0 if 2 * factored > support else (float(support) ** 3 - float(factored) ** 3) / 6


@inline
def _lean_to_zero(problem: Quadratic, state: State, size: int) -> None:
    """Without an l1 penalty, rounding alone would steer a step among dependent columns, and could
    send it far out. A slope just above rounding steers it towards zero, where one of them leaves.
    """
    dependent, magnitude = False, np.sqrt(2 * problem.constant)
    for i in range(size):
        j = state.members[i]
        dependent |= state.upper[i, i] ** 2 < DEPENDENT * state.diagonal[j]
        magnitude += problem.norms[j] * state.coef[j]
    for i in range(size if dependent else 0):
        state.step[i] -= ROUNDING / 4 * magnitude * problem.norms[state.members[i]]
        state.spare[i] = state.step[i]


@inline
def _admit(problem: Quadratic, state: State, size: int, j: int, ridge: float) -> float:
    """What `append` returns for column j, which joins the factor. Its slope is renewed."""
    fitted = 0.0
    for i in range(len(state.coef)):
        fitted += problem.gram[j, i] * state.coef[i]
    for i in range(size):
        state.spare[i] = problem.gram[j, state.members[i]]
    state.slope[j], state.members[size] = problem.linear[j] - fitted, j
    state.diagonal[j] = problem.norms[j] ** 2 + ridge
    return append(state.upper, size, state.spare, state.diagonal[j])


@inline
def _newton_step(
    problem: Quadratic, penalty: PenaltyWeights, alpha: float, state: State, size: int
) -> bool:
    """Whether a member reaches zero, and stops the step, on the way to their minimum."""
    coef, slope, upper, members, _, step, spare = state
    for i in range(size):
        j = members[i]
        l1 = penalty.l1[j] if coef[j] > 0 else -penalty.l1[j]
        spare[i] = step[i] = slope[j] - alpha * (l1 + penalty.l2[j] * coef[j])
    if penalty.positive:
        _lean_to_zero(problem, state, size)
    solve(upper, size, step)
    length, blocking = 1.0, -1
    for i in range(size):
        j = members[i]
        kinked = penalty.positive or alpha * penalty.l1[j] > 0
        if kinked and (coef[j] > 0) != (coef[j] + length * step[i] > 0):
            length, blocking = -coef[j] / step[i], j
    for i in range(size):
        j = members[i]
        coef[j] = 0.0 if j == blocking else coef[j] + length * step[i]
        slope[j] -= length * (spare[i] - alpha * penalty.l2[j] * step[i])
        if penalty.positive and coef[j] < 0:
            coef[j] = 0.0
    return blocking >= 0


@subroutine
def _finish(problem: Quadratic, penalty: PenaltyWeights, alpha: float, state: State) -> float:
    """The work of minimising over the support, with its signs fixed. It stops at `_PER_CALL`.

    Columns join the factor until one depends on the others. The Newton step then runs along that
    dependence until a coefficient reaches zero and leaves, so the factor stays about full in rank.
    """
    coef, _, upper, members, diagonal, _, spare = state
    size, work, j = members[-1], 0.0, 0
    while work < _PER_CALL:
        for i in range(size - 1, -1, -1):
            if coef[members[i]] == 0:
                remove(upper, size, i, spare)
                diagonal[members[i]] = 0.0
                size -= 1
                work += size * (size - i)
                for later in range(i, size):
                    members[later] = members[later + 1]
        unexplained = 1.0
        while j < len(coef) and unexplained >= DEPENDENT and work < _PER_CALL:
            if coef[j] != 0 and diagonal[j] == 0:
                unexplained = _admit(problem, state, size, j, alpha * penalty.l2[j])
                size += 1
                if unexplained > INDEFINITE:  # only lasting work counts, so each call gets further
                    work += size * size / 2
            j += 1
        if work >= _PER_CALL:
            break
        blocked = _newton_step(problem, penalty, alpha, state, size)
        if not unexplained > INDEFINITE:
            size -= 1
            diagonal[members[size]] = 0.0
            if blocked:
                j -= 1  # it may fit in now
        if blocked:
            work += size * size
        elif j == len(coef):
            break
    members[-1] = size
    return work


@kernel
def descend(
    problem: Quadratic,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    first: int,
    tol: float,
    max_rounds: int,
    state: State,
    trace: Trace,
) -> int:
    """How many alphas are done, after solving from `first` on. Call again for the rest."""
    coef, spent, has_ridge = state.coef, 0.0, False
    for j in range(len(coef)):
        has_ridge |= penalty.l2[j] > 0
    _refresh(problem, state)
    for t in range(first, len(alphas)):
        alpha, rounds_in_noise = alphas[t], 0
        while True:
            if spent >= _PER_CALL:
                return t
            price = _price(problem, penalty, alpha, state)
            direct = price <= FREE_WORK + trace.work[t] or 2 * trace.rounds[t] >= max_rounds
            if direct:
                work = _finish(problem, penalty, alpha, state)
                if work >= _PER_CALL:
                    return t
                _refresh(problem, state)
                spent += work + state.members[-1] * len(coef)
            loss = problem.constant
            for j in range(len(coef)):
                loss -= coef[j] * (problem.linear[j] + state.slope[j]) / 2
            gap, value, noise = duality_gap(
                coef, coef, state.slope, max(loss, 0.0), problem.norms, penalty, alpha
            )
            trace.rounds[t] += 1
            polish = price <= FREE_WORK and trace.rounds[t] < POLISHING_ROUNDS
            lower = value - gap
            # A weak ridge shares a fit among dependent columns for a gain that no gap shows.
            goal = (0.0 if has_ridge else min(tol, EXACT)) if polish else tol
            if gap <= goal * lower or trace.rounds[t] >= max_rounds:
                break
            rounds_in_noise += gap <= noise
            if rounds_in_noise > POLISHING_ROUNDS or not np.isfinite(gap):
                break
            moved = _sweep(problem, penalty, alpha, state, direct, noise)
            if direct and moved == len(coef) and gap <= max(tol * lower, noise):
                break
            trace.work[t] += moved
            spent += moved
        trace.gap[t], trace.objective[t], trace.noise[t] = gap, value, noise
        for j in range(len(coef)):
            trace.coef[t, j] = coef[j]
    return len(alphas)
