"""The derivatives of expressions, as expressions. Whatever moves in steps is held as it is."""

from functools import reduce

from fastreg.data.formula.expressions import (
    ARITHMETIC,
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Name,
)

_ZERO, _ONE = Constant(0.0), Constant(1.0)


def _call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments)


def _smooth_arguments(expression: Expression) -> tuple[Expression, ...]:
    is_smooth = isinstance(expression, Call) and expression.function in {*FUNCTIONS, *ARITHMETIC}
    return expression.arguments if isinstance(expression, Call) and is_smooth else ()


def variables_in(expression: Expression) -> list[Expression]:
    """What it is a smooth function of: columns, comparisons and parts of times."""
    if arguments := _smooth_arguments(expression):
        return [own for argument in arguments for own in variables_in(argument)]
    return [] if isinstance(expression, Constant) else [expression]


def _partials(call: Call) -> tuple[Expression, ...]:
    """Its derivative in each argument."""
    u, v = call.arguments[0], call.arguments[-1]
    rules: dict[str, tuple[Expression, ...]] = {
        "log": (_call("/", _ONE, u),),
        "log1p": (_call("/", _ONE, _call("+", _ONE, u)),),
        "exp": (call,),
        "sqrt": (_call("/", Constant(0.5), call),),
        "abs": (_call("-", _call(">", u, _ZERO), _call("<", u, _ZERO)),),
        "neg": (Constant(-1.0),),
        "+": (_ONE, _ONE),
        "-": (_ONE, Constant(-1.0)),
        "*": (v, u),
        "/": (_call("/", _ONE, v), _call("neg", _call("/", call, v))),
        "**": (
            _call("*", v, _call("**", u, _call("-", v, _ONE))),
            _call("*", call, _call("log", u)),
        ),
        "%": (_ONE, _call("/", _call("-", call, u), v)),
    }
    return rules[call.function]


def slope(expression: Expression, variable: Expression) -> Expression:
    """Its derivative in one of the `variables_in` it."""
    if expression == variable:
        return _ONE
    assert isinstance(expression, Call)
    pairs = zip(_partials(expression), expression.arguments, strict=True)
    parts = [
        _call("*", outer, slope(inner, variable))
        for outer, inner in pairs
        if variable in variables_in(inner)
    ]
    return reduce(lambda a, b: _call("+", a, b), parts)


def spelled(expression: Expression, is_inner: bool = False) -> str:
    """The expression as a formula would have it."""
    if isinstance(expression, Name):
        return expression.name
    if isinstance(expression, Constant):
        return repr(expression.value).removesuffix(".0")
    if len(arguments := expression.arguments) == 1:
        return f"{expression.function.replace('neg', '-')}({spelled(arguments[0])})"
    text = f" {expression.function} ".join(spelled(own, True) for own in arguments)
    return f"({text})" if is_inner else text
