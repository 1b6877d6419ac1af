"""Page: a table between some lines, as text, HTML or LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from fastreg.messages import escaped, table_lines

# After the end of a row, a bare [ or * would be read as its argument.
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"{{{mark}}}" for mark in "[*`"}
_LATEX |= {
    mark: f"\\text{name}{{}}"
    for mark, name in zip(
        "\\~^<>|", ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"], strict=True
    )
}


class Page(NamedTuple):
    heading: Sequence[str]
    parts: Sequence[Sequence[Sequence[str]]]  # rows, with a rule between the parts; first a header
    footer: Sequence[str] = ()

    def text(self) -> str:
        rows, table = [[*map(escaped, row)] for part in self.parts for row in part], list[str]()
        lines = iter(table_lines(rows) if rows else [])
        for part in self.parts:
            table += ["-" * len(table[0])] if table else []
            table += [next(lines) for _ in part]
        return "\n\n".join("\n".join(own) for own in (self.heading, table, self.footer) if own)

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            name, *others = (escape(escaped(cell)) for cell in cells)
            inner = "".join(f"<{tag}>{cell}</{tag}>" for cell in others)
            return f'<tr><th style="text-align: left">{name}</th>{inner}</tr>\n'

        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""

        table = ""
        for part in self.parts:
            group, tag = ("tbody", "td") if table else ("thead", "th")
            table += f"<{group}>{''.join(row(cells, tag) for cells in part)}</{group}>"
        parts = paragraph(self.heading), table and f"<table>{table}</table>", paragraph(self.footer)
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def latex(self) -> str:
        """A `tabular`, which needs no package."""
        width = len(self.parts[0][0])

        def across(lines: Sequence[str]) -> list[str]:
            return [f"\\multicolumn{{{width}}}{{l}}{{{_as_latex(own)}}} \\\\" for own in lines]

        lines = [f"\\begin{{tabular}}{{l{'c' * (width - 1)}}}", *across(self.heading), "\\hline"]
        for part in self.parts:
            lines += [*(" & ".join(map(_as_latex, row)) + " \\\\" for row in part), "\\hline"]
        return "\n".join([*lines, *across(self.footer), "\\end{tabular}"])


def _as_latex(cell: str) -> str:
    """A number gets a true minus, its power of ten and raised stars. All else is escaped."""
    if number := re.fullmatch(r"(\(?-?\d+\.\d*)(?:e([-+]\d+))?(\)?)(\**) *", cell, re.ASCII):
        digits, power, bracket, stars = number.groups()
        power = power and f"{{\\times}}10^{{{int(power)}}}"
        return f"${digits}{power or ''}{bracket}{stars and f'{{}}^{{{stars}}}'}$"
    text = "".join(_LATEX.get(mark, mark) for mark in escaped(cell).rstrip())
    return re.sub("-(?=-)", "-{}", text)  # or else they would join into a dash
