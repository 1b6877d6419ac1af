"""What `"auto"` means: which method suits data of a given shape, and how hard it should try.

No threshold here changes the optimum, only the way to it. Read them as `choose.NAME` when they are
needed, so that a test can lower one and reach a large-data route with a small problem.
"""

from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.views.basic import InMemory, uncompiled
from fastreg.solvers.objective import Objective

# Small tables

LARGEST_UNCOMPILED = 2**17  # values; a kernel would save less than 1 ms, and compile for seconds
LARGEST_UNTHREADED = 2**21  # dense values
LARGEST_UNTHREADED_GRAM = 2**27  # dense products
FEW_PRODUCTS = 2**13  # in double-double; likewise


def is_small(source: Source) -> bool:
    """Whether to do without kernels. The cache has no say, so the digits are the same each time."""
    if source.n_rows is None or not source.seekable or source.is_sparse or source.device:
        return False
    return source.n_rows * (source.n_features + source.n_targets) <= LARGEST_UNCOMPILED


def is_small_and_narrow(source: Source) -> bool:
    """Whether to try a solver that holds all the rows, and gives up on anything hard."""
    narrow = 0 < source.n_features <= FEW_FEATURES and source.n_targets <= MANY_TARGETS
    return narrow and bool(source.n_rows) and is_small(source)


def is_tiny(source: Source) -> bool:
    """Whether no BLAS would start threads for it. Forbidding them would be a tenth of the fit."""
    width = source.n_features + source.n_targets
    return width <= 16 and 0 < (source.n_rows or 0) * width <= 4096


def uncompiled_if_small(source: Source) -> Source:
    return uncompiled(source) if is_small(source) else source


def is_light(source: Source) -> bool:
    """Whether a product with X takes no longer than starting a thread for it."""
    values = (source.n_rows or 0) * source.row_size * (2 if source.is_sparse else 1)
    return source.resident and 0 < values * max(1, source.n_targets / 4) <= LARGEST_UNTHREADED


def serial_if_light(source: Source) -> Source:
    """The source on one thread if it is light, unless the user has asked for threads."""
    return source.with_settings(n_jobs=1) if source.n_jobs is None and is_light(source) else source


def serial_if_small_gram(source: Source) -> Source:
    """The source on one thread, if the smaller of its Gram matrices is quickly made and solved."""
    n, side = source.n_rows or 0, min(source.n_rows or 0, source.n_features)
    products = n * source.row_size * (40 * source.row_size if source.is_sparse else side)
    products += n * source.row_size * source.n_targets + side**3
    return serial_if_light(source) if products <= LARGEST_UNTHREADED_GRAM else source


# Moments

FEW_FEATURES = 64  # moments are instant, whatever the shape
FREE_EXACT_SUMS = 2**16  # products; up to here, double-double sums take no time worth saving
CHEAP_EXACT_FEATURES = 16  # up to here, they cost no more than a pass along the weak directions
MANY_TARGETS = 64  # beyond these, a fit leaves out the products between targets
LARGEST_TANGLE = 256  # the fullest sparse columns, which may be taken together
LEAST_POLYNOMIAL_ROWS = 2**14  # on fewer, finding which sums repeat takes longer than summing them


def slices_weak_columns(n_rows: int, n_features: int, n_weak: int) -> bool:
    """Whether to sum all products again, since correcting so many columns would cost more."""
    return n_weak > max(MANY_WEAK_COLUMNS, n_features / 2) and n_rows <= 8 * n_weak


# Least squares and ridge

LARGEST_CHOLESKY = 12_000  # the side of the largest Gram matrix worth factorising
LARGEST_SPARSE_CHOLESKY = 4096  # likewise where a pass costs only the non-zeros
ELIMINATION_PASSES = 30  # over a sparse matrix, that take as long as eliminating a category
MOST_RANK_STEPS = 100  # that may find a null direction, or show that there is none
MOST_NULL_DIRECTIONS = 64  # that are sought, each by a run of steps
LEAST_CG_TRIAL = 16  # steps; an elimination that costs fewer is done at once
LARGEST_SPARSE_DUAL = 1e10  # products, in the Gram matrix of sparse rows
LARGEST_WIDE_CHOLESKY = 1024  # features, where the dual of wide data proves too little
FREE_CG_READS = 2e6  # values; until then, steps beyond `tol` take no time worth saving
SPARSE_DUAL_DENSITY = 0.05  # up to this share of non-zeros, the dual keeps the columns sparse
MANY_WEAK_COLUMNS = 100  # for each target; refining them costs more than some steps on the rows
MANY_PRODUCTS = 2**23  # in double-double; a well-conditioned solve then does without them
THREADED_SOLVES = range(128, 2048)  # features; fewer repay no thread, and more take much memory
FEW_ALPHAS = 3  # factorisations that cost less than one eigendecomposition
LEAST_TRIDIAGONAL = 128  # wide rows; on fewer, a loop over them costs what it saves
LEAST_FUSED_ROWS = 2**15  # for leave-one-out; on fewer, a kernel would not repay its compiling
LEAST_BANDED_PRODUCTS = 2**28  # likewise


def tridiagonal_suits(n_rows: int, n_targets: int, n_alphas: int) -> bool:
    """Whether a tridiagonal solve for each alpha costs less than finding the eigenvectors."""
    return n_rows >= LEAST_TRIDIAGONAL and n_alphas * (n_rows + 5 * n_targets) <= 32 * n_rows


def fuses_leave_one_out(n_rows: int, depth: int, width: int) -> bool:
    """The kernel beats BLAS while a rotation of this shape stays in the second-level cache."""
    return n_rows >= LEAST_FUSED_ROWS and depth * width <= 2**16


def bands_leave_one_out(source: Source, n_rows: int, n_alphas: int) -> bool:
    """Whether dense rows have so many targets that their alphas should share products."""
    products = n_rows * source.n_features * source.n_targets * n_alphas
    suits = source.n_targets > MANY_TARGETS and not (source.is_sparse or source.device)
    return suits and products >= LEAST_BANDED_PRODUCTS


def least_squares_method(
    source: Source, objective: Objective, moments_bytes: float, dual_bytes: float
) -> str:
    """One of "cholesky", "dual" and "cg", given the memory that the first two would take."""
    p = source.n_features
    # Under a ridge the primal is regular too, and on a square X it needs fewer passes.
    if source.resident and (n := source.n_rows or 0) <= p * (0.9 if objective.l2 else 1):
        small = n * n * p <= LARGEST_SPARSE_DUAL if source.is_sparse else n <= LARGEST_CHOLESKY
        small |= bool(objective.l2) and n <= LARGEST_SPARSE_CHOLESKY // 4
        if small and fits_in_memory(dual_bytes):
            return "dual"
    largest = LARGEST_CHOLESKY
    if source.is_sparse:  # a ridge makes conjugate gradients quick
        largest = LARGEST_SPARSE_CHOLESKY // 2 if objective.l2 else LARGEST_SPARSE_CHOLESKY
    return "cholesky" if p <= largest and fits_in_memory(moments_bytes) else "cg"


def easy_dual_suits(source: Source, objective: Objective) -> bool:
    """Whether a dense array has a ridge on every column, which is known before a pass."""
    is_dense_here = source.resident and not (source.is_sparse or source.device)
    covers_all = objective.l2 and (objective.factors is None or objective.factors.all())
    return bool(is_dense_here and covers_all and not objective.standardize)


def has_few_entries(source: Source) -> bool:
    """Whether a sparse array has many columns, and so few entries that many must be empty."""
    at_hand = source.is_sparse and source.resident and source.coding is None
    entries = (source.n_rows or 0) * source.row_size
    return at_hand and source.n_features > max(entries / 2, LARGEST_SPARSE_CHOLESKY)


def cg_steps_worth(source: Source, side: int) -> int:
    """The steps of conjugate gradients that take as long as forming and factorising a matrix."""
    values = (source.n_rows or 0) * source.row_size + 10 * source.n_features
    return int((2e-8 * side**2 + 1e-11 * side**3) / (6e-5 + 1e-9 * source.n_targets * values))


def cg_steps_before_elimination(source: Source, run: range, penalised: bool) -> int:
    """The plain steps to try first. Without a ridge they seldom prove their gap so soon."""
    steps = cg_steps_worth(source, source.n_features - len(run))
    large = (source.n_rows or 0) * source.row_size > FREE_CG_READS / ELIMINATION_PASSES
    return steps + ELIMINATION_PASSES * (penalised and large and source.coding is None)


def most_null_directions(source: Source, spread: float) -> int:
    """Those that are worth seeking, where the columns' sums of squares have this ratio."""
    entries = (source.n_rows or 0) * source.row_size / source.n_features  # of a column
    return int(min(spread**0.5 / 2 - 2, entries, MOST_NULL_DIRECTIONS))


def cg_steps_before_cholesky(source: Source, objective: Objective, method: str) -> int:
    """The steps to give conjugate gradients first. On sparse rows they may cost less in all."""
    n, p = source.n_rows or 0, source.n_features
    if not (source.is_sparse and source.resident):
        return 0
    if method == "dual":  # without a ridge they would have no duality gap to match its own
        steps = 5 * cg_steps_worth(source, n) if objective.l2 else 0  # it also projects the matrix
    elif p <= LARGEST_SPARSE_CHOLESKY // (2 if source.coding else 8) or n * source.row_size > p * p:
        return 0  # a model keeps these rows in place of their Moments, so they must be smaller
    else:  # dependent columns, which are common in sparse data, make Cholesky dearer
        steps = cg_steps_worth(source, p) * (1 if objective.l2 else 3)
    return steps if steps >= 50 else 0


# Lasso and elastic net

MODEST_FEATURES = 512  # up to here, moments cost a few passes
LARGEST_GRAM_OF_ALL = 4096  # features
LARGEST_GRAM_OF_PATH = 2048  # features of sparse rows, however few their entries
LARGEST_RESTART = 2500  # features; on more, a working set of any size is quicker than Moments
LARGEST_GRAM_OF_SET = 4096  # columns of a working set
OVERFULL_SET = 1.25  # columns for each row
FAR_ALPHA = 150  # times less than the largest that matters: a wide fit may then interpolate
LONG_PATH = 10  # alphas
LEAST_NEW_COLUMNS = 100  # that a working set may gain in a round
SMALL_LASSO = 1e6  # values; on so few, a fit goes on until no column breaks the conditions


def elastic_net_method(source: Source, moments_bytes: float, is_dense_fit: bool = False) -> str:
    """Either "gram" or "working_set", given the memory that the first would take.

    `is_dense_fit` says that much of X will be in the model, as at the end of a long path.
    """
    p, n = source.n_features, float("inf") if source.n_rows is None else source.n_rows
    if p <= MODEST_FEATURES:
        tall = p <= FEW_FEATURES or n >= p
    elif source.is_sparse and is_dense_fit and p <= LARGEST_GRAM_OF_PATH:
        tall = n >= 2 * p  # every alpha would sweep the rows several times
    else:  # the rows must outweigh their Gram matrix, which sparse ones fill quickly
        least = 0.5 if source.is_sparse else 1 if is_dense_fit else 10
        tall = p <= LARGEST_GRAM_OF_ALL and n * source.row_size >= least * p * p
    return "gram" if tall and fits_in_memory(moments_bytes) else "working_set"


def largest_working_set(source: Source, moments_bytes: float) -> float:
    """The size beyond which a fit is better begun anew, from the Moments of all columns."""
    is_dear = source.is_sparse or source.n_features > LARGEST_RESTART
    if is_dear or elastic_net_method(source, moments_bytes, is_dense_fit=True) != "gram":
        return float("inf")
    return source.n_features * (0.35 if (source.n_rows or 0) >= 2 * source.n_features else 0.7)


def pivots_suit(size: int, n_alphas: int) -> bool:
    """Whether a linear system for each alpha is cheap enough to spare compiling the descent."""
    return size <= FEW_FEATURES and n_alphas * size**2 <= LARGEST_UNCOMPILED


def gram_fits(size: int) -> bool:
    return size <= LARGEST_GRAM_OF_SET and fits_in_memory(64.0 * size**2)


def set_has_gram(source: Source, n_rows: int, size: int, is_long: bool) -> bool:
    """Whether to descend on a Gram matrix, where a step costs the set's size, and not the rows.

    A long descent, along a path or where sweeps crawl, pays for a larger matrix.
    """
    largest = 3 * n_rows + 500 if is_long else max(300, n_rows // 6)
    return not source.is_sparse and size <= largest and gram_fits(size)


def leads_in(source: Source, n_rows: int, alpha: float, largest_alpha: float) -> bool:
    """Whether a lasso may fill its rank, and is reached sooner along a path of Gram matrices."""
    is_wide = not source.is_sparse and FEW_FEATURES < n_rows < source.n_features / OVERFULL_SET
    return (
        is_wide and 0 < FAR_ALPHA * alpha < largest_alpha < float("inf") and gram_fits(2 * n_rows)
    )


def most_new_columns(source: Source, n_rows: int, size: int) -> int:
    """The most columns that may join a set. Sweeps over a small one cost less than a pass."""
    if source.is_sparse:
        return max(10 * LEAST_NEW_COLUMNS, min(source.n_features // 50, n_rows), 3 * size)
    return max(LEAST_NEW_COLUMNS, min(source.n_features // 20, n_rows), size)


# Logistic regression and other smooth losses

SMALL_GLM = 2**21  # values of X that are held between passes, and whose fit is polished
LARGEST_HESSIAN = 4096  # coordinates
QUICK_HESSIAN = 1024  # dense columns, up to which it beats coordinate descent on them
CHEAP_HESSIAN_PASSES = 12  # a Hessian that costs no more is formed without trying its diagonal
FREE_HESSIAN_SECONDS = 2e-3  # and so is one that takes no longer
MOST_INTERCEPTS = 256  # in a Hessian of their own, whose cost is the square of the classes
LEAST_SAMPLE = 4096  # rows
LARGEST_SAMPLE = 2**23  # values
SAMPLED_ROWS_PER_FEATURE = 100  # fewer would give too rough a Hessian
LEAST_ORTHANT_COLUMNS = 1024
LEAST_EMPTY_COLUMNS = 4096
LEAST_SCREENED = 512  # features


def hessian_fits(size: int) -> bool:
    """Whether one thread has room for a Hessian. A pass uses more only as memory allows."""
    return size <= LARGEST_HESSIAN and fits_in_memory(96.0 * size**2)


def eliminates_levels(n_levels: int, size: int) -> bool:
    """Whether a Hessian of this size is better solved through a category with so many levels."""
    return n_levels > max(128, size // 4)


def _is_at_hand(source: Source) -> bool:
    return source.seekable or isinstance(source, InMemory)


def row_gram_suits(source: Source, n_rows: int, n_live: int) -> bool:
    """Whether a ridge's Hessian is better inverted through the products of the rows."""
    is_dense_here = _is_at_hand(source) and not (source.is_sparse or source.device)
    return is_dense_here and 2 * n_rows <= n_live and hessian_fits(n_rows)


def row_gram_passes(n_rows: int) -> float:
    """The rough price of those products, and of the steps that they then take."""
    return 15 + n_rows / 20


def sums_information_by_cell(source: Source) -> bool:
    """Whether a summary's matrix gets a pass of its own, in which no block has a p x p matrix."""
    return bool(source.coding and source.n_rows) and source.n_features > MODEST_FEATURES


def sample_size(source: Source, n_rows: int) -> int:
    """The rows to start from and to take curvature from, or 0 where a sample would not pay."""
    least = max(SAMPLED_ROWS_PER_FEATURE * source.n_features, LEAST_SAMPLE)
    most = min(n_rows // 4, LARGEST_SAMPLE // source.row_size)
    if n_rows * source.row_size <= SMALL_GLM or least > 2 * most:
        return 0
    return int(min(max(least, n_rows // 32), most))


def _is_sparse_at_hand(source: Source) -> bool:
    return _is_at_hand(source) and source.is_sparse and not source.coding


def steps_in_orthants(source: Source, n_moving: int, share: float) -> bool:
    """Whether an l1 fit tries L-BFGS, given the columns that move and their share of X**2."""
    return _is_sparse_at_hand(source) and n_moving >= LEAST_ORTHANT_COLUMNS and share >= 0.1


def drops_empty_columns(source: Source, n_rows: int, n_live: int) -> bool:
    """Whether to fit on a copy of the other columns. A fit keeps dozens of values for each."""
    p = source.n_features
    is_mostly_empty = n_live > 0 and p - n_live >= max(n_live, LEAST_EMPTY_COLUMNS)
    return _is_sparse_at_hand(source) and is_mostly_empty and n_rows * source.row_size <= 16 * p


def screened_columns(source: Source, n_rows: int, support: int = 0) -> int:
    """The columns that a path may copy beside its support, or 0 where it reads them all."""
    p = source.n_features
    if source.is_sparse or source.device or not source.seekable:
        return 0
    room = min(support + max(n_rows // 2, LEAST_SCREENED // 2), p // 4 - support)
    pays = p >= LEAST_SCREENED and n_rows * p > SMALL_GLM and room > support / 2
    return room if pays and fits_in_memory(48.0 * n_rows * (support + room)) else 0


def weighs_rows_out(source: Source, n_kept: int) -> bool:
    """Whether a fold reads all the rows, and gives the others no weight. Picking would copy X."""
    n, is_array = source.n_rows or 0, source.resident and not (source.coding or source.device)
    if not is_array or n * source.row_size <= SMALL_GLM or n_kept < 0.6 * n:
        return False
    return (
        source.is_sparse or source.n_features >= LEAST_SCREENED or source.as_stored() is not source
    )


def pass_seconds(source: Source, n_rows: int, k: int) -> float:
    """The rough time for a gradient of k margins a row. Only its ratio to the next matters."""
    per_value = (1e-9 if source.is_sparse else 3e-10) * (1 + k / 4)
    return 6e-5 + n_rows * (per_value * source.row_size + 3e-9 * k) + 3e-8 * k * source.n_features


def _row_seconds(row_size: float, k: int, size: float) -> tuple[float, float]:
    """A row's rough cost in a Hessian: if dense, and if sparse for each pair of margins."""
    sparse = 1e-9 * min(size / k, row_size) ** 2 + 2e-8 * (k > 1)
    return 1.3e-11 * size**2 + 2e-9 * size * (k > 1), k * (k + 1) / 2 * sparse


def hessian_by_pairs(row_size: float, k: int, size: float) -> bool:
    dense, sparse = _row_seconds(row_size, k, size)
    return k > 1 and size > FEW_FEATURES * k and sparse < dense


def hessian_seconds(source: Source, n_rows: int, k: int, size: float) -> float:
    """The rough time to build and factorise a Hessian in `size` coordinates."""
    dense, sparse = _row_seconds(source.row_size, k, size)
    stays_sparse = k == 1 or hessian_by_pairs(source.row_size, k, size)
    per_row = sparse if source.is_sparse and stays_sparse else dense
    return pass_seconds(source, n_rows, k) + n_rows * per_row + 3e-8 * size**2 + 1.5e-11 * size**3


# Smooth curves and random intercepts

MOST_DENSE_LEVELS = 1000  # a larger category is kept out of every dense matrix


def smooth_block_rows(source: Source, n_rows: int, n_sparse: int) -> int:
    """Rows that outweigh their block's Hessian, in which `n_sparse` levels are sparse."""
    rows = 6 * (source.n_features - n_sparse) ** 2 / (source.row_size + 2) + n_sparse
    return max(source.block_rows, min(int(rows), -(-n_rows // 2)))


# Quantile and Huber regression

LEAST_STRATUM = 512  # rows
STRATUM_ROWS_PER_FEATURE = 25  # more make for fewer passes
LARGEST_STRATUM = 2**19  # values, unless that leaves a quarter of those rows
FEW_WORKING_COLUMNS = 128  # under an l1 penalty, more than these join only as they are needed
LARGEST_DENSE_DESIGN = 2**22  # values; up to here, sparse rows are held dense and whitened
FULLEST_COLUMNS = 512  # of a sparse design too wide for a Hessian, searched for weak directions


def stratum_rows(source: Source, n_columns: int) -> int:
    """Rows that a working set holds at each distance from the fit. A sample has twice that."""
    wanted = STRATUM_ROWS_PER_FEATURE * n_columns
    return int(max(LEAST_STRATUM, min(wanted, LARGEST_STRATUM / source.row_size), wanted / 4))


def holds_all_rows(source: Source, n_rows: int, n_columns: int, is_smooth: bool) -> bool:
    """Whether a working set would be no smaller. Newton's method needs only enough rows."""
    if is_smooth and n_rows > 10 * n_columns and n_rows * source.row_size > LARGEST_SAMPLE / 2:
        return False
    return n_rows <= 10 * stratum_rows(source, n_columns)


# Gradient descent

BATCH_PIECE = 2**18  # values of a large batch that go to one thread
LBFGS_MEMORY = 20  # earlier steps that shape the next
MOST_HESSIAN_PRODUCTS = 100  # in the Newton step that checks L-BFGS
CHECKING_STEPS = 1000  # of L-BFGS, from where the epochs stalled
REFUTING_STEPS = 30  # that are tried first where a better model is only evidence
