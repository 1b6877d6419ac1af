"""The command's grammar. A flag that sets an estimator's parameter has that parameter's name."""

import csv
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from typing import Any, NoReturn

from fastreg import __version__
from fastreg.catalogue import COMMANDS as MODELS
from fastreg.inference import COVARIANCES, INTERVALS, WEIGHTS, spelled


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _model(text: str) -> str:
    def plain(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    for name, estimator in MODELS.items():
        if plain(text) in (plain(name), plain(estimator)):
            return name
    raise ArgumentTypeError(f"there is no model {text!r}; choose from {', '.join(MODELS)}")


def _columns(text: str) -> list[str]:
    """The names in one CSV record, so that a name with a comma can be quoted."""
    if not text:
        raise ArgumentTypeError("name at least one column")
    return next(csv.reader([text]))


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, or a list like 0.1,1,10") from None


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _groups(text: str) -> int | str | list[str]:
    if "," in text:
        return _columns(text)
    return text if text == "terms" else _positive(text)


def _level(text: str) -> float:
    if len(numbers := _numbers(text)) > 1 or not 0 < numbers[0] < 1:
        raise ArgumentTypeError(f"{text!r} does not lie between 0 and 1, as 0.95 does")
    return numbers[0]


_LEVEL: dict[str, Any] = {"type": _level, "help": "the intervals' confidence (default: 0.95)"}
_COLUMNS: dict[str, Any] = {"type": _columns, "action": "extend", "metavar": "A,B"}
_HANDLE_UNKNOWN: dict[str, Any] = {
    "choices": ["error", "ignore"],
    "help": "stop at a level that the fit never saw, or let it add nothing",
}
PARAMETERS: dict[str, dict[str, Any]] = {
    "formula": {"help": "the target and the features, as in 'log(y) ~ s(age) + region*kind'"},
    "alpha": {"type": _numbers, "help": "the penalty's strength, 0 for none; with --cv, a list"},
    "C": {"type": _numbers, "help": "logistic: the inverse strength, inf for none; or a list"},
    "l1_ratio": {"type": _numbers, "metavar": "R", "help": "the share of L1, 0 to 1; or a list"},
    "groups": {"type": _groups, "help": "features that leave together: a size, terms, or labels"},
    "cv": {"type": _positive, "metavar": "K", "help": "choose the strength on K folds"},
    "rule": {"choices": ["min", "1se"], "help": "1se: the strongest within a standard error"},
    "standardize": {"action": "store_true", "help": "penalise columns as if of unit variance"},
    "class_weight": {"choices": ["balanced"], "help": "classifiers: weigh all classes alike"},
    "quantile": {"type": float, "metavar": "Q", "help": "quantile: which one (default: 0.5)"},
    "epsilon": {"type": float, "help": "huber and SGD: where the loss turns linear"},
    "family": {"help": "glm: normal, binomial, poisson, gamma, 'tweedie(1.5)' or another"},
    "link": {"help": "glm and tweedie: identity, log, logit, probit or cloglog"},
    "power": {"type": float, "help": "tweedie: the variance grows as this power of the mean"},
    "handle_unknown": _HANDLE_UNKNOWN,
    "absorb": {**_COLUMNS, "help": "linear, logistic and GLMs: columns of fixed effects"},
    "loss": {"help": "SGD: squared_error, huber, hinge, log_loss, or another of scikit-learn's"},
    "penalty": {"choices": ["l2", "l1", "elasticnet"], "help": "SGD: the kind of penalty"},
    "random_state": {"type": int, "metavar": "SEED", "help": "SGD: the seed (default: 0)"},
    "max_iter": {"type": _positive, "metavar": "N", "help": "the most iterations or epochs"},
    "tol": {"type": float, "help": "the gap at which to stop"},
}
_OTHER_OPTIONS = """features drop categorical offset exposure missing delimiter decimal encoding
    skip header n_jobs degree interaction_only cov cluster time lags weights proba output"""
# The flag for each option that a library's message may name.
FLAGS = {name: flag(name) for name in (*PARAMETERS, *_OTHER_OPTIONS.split())} | {
    "alphas": "--alpha",
    "Cs": "--C",
    "l1_ratios": "--l1-ratio",
    "sample_weight": "--weight",
    "kind": "--interval",
}


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # a new flag would break an abbreviation

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastreg: error: {message}. See '{self.prog} --help'.\n")


def _add_input(command: ArgumentParser, target: bool, **file: Any) -> None:
    """Add the flags for reading. A command that takes no `target` takes no weight either."""
    command.add_argument(
        "file",
        metavar="FILE",
        help="a CSV, Parquet, Excel, .npy or other table file, a Parquet folder, or a quoted glob",
        **file,
    )
    add = command.add_argument_group("reading FILE").add_argument
    command.set_defaults(target=None, weight=None, by=None, cluster=None, time=None)
    if target:
        which = "y; for .npy, a number or a second file; for LIBSVM, the word label"
        add("--target", **_COLUMNS, help=which)
        add("--weight", metavar="COLUMN", help="the rows' weights, given like --target")
    add("--features", **_COLUMNS, help="the columns of X, in this order")
    add("--drop", **_COLUMNS, help="columns to leave out")
    add("--categorical", **_COLUMNS, help="columns that are categories; auto takes all text")
    add("--offset", metavar="COLUMN", help="added to each row's margin, given like --target")
    add("--exposure", metavar="COLUMN", help="its logarithm is the offset")
    add(
        "--missing",
        choices=["raise", "drop", "impute"],
        help="stop at a blank (default), skip its row, or give it the training mean or a level",
    )
    add("--delimiter", metavar="MARK", help="CSV: between cells (default: detected)")
    add("--decimal", metavar="MARK", help="CSV: the decimal mark (default: a point)")
    add("--encoding", metavar="NAME", help="CSV: utf-8 (default), utf-16, cp1252, ...")
    add("--skip", type=int, metavar="N", help="CSV: lines above the header (default: detected)")
    add("--header", action=BooleanOptionalAction, help="CSV: whether the first row holds names")
    add("--sheet", metavar="NAME", help="the sheet of a workbook that has several")
    command.add_argument(
        "--n-jobs", type=_positive, metavar="N", help="threads (default: all cores)"
    )
    command.add_argument("--quiet", action="store_true", help="show no progress bar")


def _add_model(fit: ArgumentParser) -> None:
    add = fit.add_argument_group("the model").add_argument
    add("--model", type=_model, default="linear", help=", ".join(MODELS) + " (default: linear)")
    for name, settings in PARAMETERS.items():
        add(flag(name), default=SUPPRESS, **settings)
    add("--degree", type=_positive, metavar="D", help="fit on products of up to D features")
    add("--interaction-only", action="store_true", help="with --degree: no powers of a feature")
    add("--by", metavar="COLUMN", help="fit a model to each group of rows")
    add = _add_errors(fit)
    asks: dict[str, Any] = {"action": "store_true", "default": None}
    add("--summary", **asks, help="print tests and intervals, for an unpenalised fit")
    add("--level", **_LEVEL)
    add("--wald", action="append", metavar="H", help="test a term, or equations: 'a = b; c = 0'")
    add("--marginal-effects", **asks, help="print each column's average effect")


def _add_errors(command: ArgumentParser) -> Callable[..., Any]:
    """What adds further flags beside these."""
    add = command.add_argument_group("standard errors").add_argument
    add("--cov", type=spelled, choices=COVARIANCES, help="their kind (default: classical)")
    add("--cluster", **_COLUMNS, help="cluster them by one or two columns")
    add("--lags", type=int, metavar="N", help="HAC: how many rows or periods may be correlated")
    add("--time", metavar="COLUMN", help="HAC: each row's period (default: the rows' order)")
    add("--weights", choices=WEIGHTS, help="what --weight means for them (default: precision)")
    return add


def _add_saved_model(
    command: ArgumentParser, target: bool, learns: bool = False, **file: Any
) -> None:
    command.add_argument(
        "model", metavar="MODEL", help="a file from 'fastreg fit --out' or fr.save"
    )
    _add_input(command, target, **file)
    command.add_argument("--by", metavar="COLUMN", help="the groups, for a model of each group")
    command.set_defaults(handle_unknown=None)
    if not learns:  # `update` adds any new level to the model
        command.add_argument("--handle-unknown", **_HANDLE_UNKNOWN)
    command.epilog = "A flag that is not given is as it was in 'fastreg fit'."


def parser() -> ArgumentParser:
    top = _Parser(prog="fastreg", description="Linear models on files of any size.")
    top.add_argument("--version", action="version", version=f"fastreg {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    fit = command("fit", "Fit a model to a file, and print its coefficients.")
    _add_input(fit, target=True)
    _add_model(fit)
    fit.add_argument("--out", metavar="MODEL", help="save the model in this .npz file")
    fit.add_argument(
        "--no-state", dest="state", action="store_false", help="save only what predict needs"
    )
    fit.add_argument("--json", action="store_true", help="print the result as JSON")

    predict = command("predict", "Write a saved model's prediction for each row, as CSV.")
    _add_saved_model(predict, target=False)
    predict.add_argument("--keep", **_COLUMNS, help="columns to copy to the output, as text")
    predict.add_argument("--out", metavar="CSV", help="write here (default: standard output)")
    predict.add_argument("--proba", action="store_true", help="add each class's probability")
    predict.add_argument("--interval", choices=INTERVALS, help="add an interval's low and high end")
    predict.add_argument("--level", **_LEVEL)

    compare = command("compare", "Print saved models side by side, with their standard errors.")
    compare.add_argument("models", nargs="+", metavar="MODEL", help="their names head the columns")
    compare.add_argument("--format", choices=["text", "html", "latex"], default="text")
    compare.add_argument("--names", **_COLUMNS, help="the coefficients to show, in this order")
    _add_errors(compare)("--data", metavar="FILE", help="the rows of the fits, if those need them")
    compare.set_defaults(level=None)

    score = command("score", "Measure how well a saved model predicts the rows of a file.")
    _add_saved_model(score, target=True)
    score.add_argument("--json", action="store_true", help="print the result as JSON")

    update = command("update", "Continue a saved model's fit with the rows of a file.")
    _add_saved_model(update, target=True, learns=True)
    update.add_argument("--out", metavar="MODEL", help="save it here (default: in its place)")
    update.add_argument("--json", action="store_true", help="print the result as JSON")

    show = command("show", "Print a saved model's table of effects, or its SQL.")
    _add_saved_model(show, target=True, nargs="?")
    show.epilog = "With FILE, the table has the exposure of its rows, not that of the fit's."
    add = show.add_mutually_exclusive_group().add_argument
    add("--csv", action="store_true", help="print the table as CSV")
    add("--json", action="store_true", help="print the table as JSON")
    add("--sql", action="store_true", help="print one expression that gives the prediction")
    show.add_argument("--proba", action="store_true", help="with --sql: a class's probability")
    show.add_argument("--output", help="with --sql: that class, or the number of a target")

    convert = command("convert", "Write a table as .npy files, which later fits read far faster.")
    _add_input(convert, target=True)
    convert.add_argument(
        "--out", metavar="FOLDER", help="default: NAME-npy, for a FILE of NAME.csv"
    )

    warmup = command("warmup", "Compile the kernels now, so that no later run has to.")
    warmup.add_argument(
        "models", nargs="*", type=_model, metavar="MODEL", help="as for --model (default: all)"
    )
    warmup.add_argument(
        "--n-jobs", type=_positive, metavar="N", help="processes (default: all cores)"
    )
    return top
