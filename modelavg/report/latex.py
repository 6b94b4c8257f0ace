"""A summary as LaTeX. adjustbox fits a table to the line, and longtable breaks one over pages."""

from __future__ import annotations

import re
import unicodedata

from modelavg.report.cells import Number, split_stars
from modelavg.report.layout import Panel, pair_facts, panels, width, wrap
from modelavg.report.table import FormattedSummary, FormattedTable, Row

_LINE = 76  # characters that fit a line of the article class
_SCALED_LINES = (90, 130)  # characters that may be scaled down to it: by choice, and at most
_PAGE = 48  # lines that fit a page

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi "
    "Omega times pm leq geq neq approx infty surd rightarrow cdot propto"
)
_SYMBOLS = dict(zip("αβγδεζηθικλμνξοπρςστυφχψωΓΔΘΛΞΠΣΦΨΩ×±≤≥≠≈∞√→·∝", _GREEK.split()))
_COMMANDS = ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar", "asciigrave"]
_ESCAPES = {
    **{c: "\\" + c for c in "&%$#_{}"},
    **{c: rf"\text{name}{{}}" for c, name in zip("\\~^<>|`", _COMMANDS)},
    **{c: f"$\\{name}$" for c, name in _SYMBOLS.items()},
    **{c: f"$^{digit}$" for digit, c in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{c: f"$_{digit}$" for digit, c in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "ο": "$o$",
    "−": "$-$",
    '"': r"\texttt{\char34}",  # the default text font has no straight quotation mark
}


def write_latex(
    summary: FormattedSummary, longtable: bool | None, caption: str = "", label: str = ""
) -> str:
    """A fragment to paste or ``\\input``. Its first line is a comment on the packages it needs."""
    parts = [r"\par\medskip\begingroup\linespread{1}\footnotesize\tabcolsep=4pt\centering"]
    if summary.title:
        parts.append(rf"\textbf{{{_paragraph(summary.title)}}}\par\nopagebreak\smallskip")
    if summary.facts:
        parts.append(_facts(summary.facts))
    for table in summary.tables:
        parts += _tables(table, longtable)
    parts += [r"\raggedright", *(rf"{_paragraph(note)}\par\smallskip" for note in summary.notes)]
    source = "\n".join([*parts, r"\endgroup", ""])
    if caption:
        heading = f"{{{_paragraph(caption)}}}" + (rf"\label{{{label}}}" if label else "")
        if longtable is False or not ("{longtable}" in source or _height(summary) > _PAGE):
            source = f"\\begin{{table}}[htbp]\n\\caption{heading}\n{source}\\end{{table}}\n"
        else:  # a float cannot break over pages
            source = f"{{\\captionof{{table}}{heading}}}\\nopagebreak\n{source}"
    return f"% {_packages(source)}\n{source}"


def _height(summary: FormattedSummary) -> int:
    """About how many lines it takes, with four for each table's heading and rules."""
    rows = sum(len(table.rows) + len(table.footer) + 4 for table in summary.tables)
    return len(summary.facts) // 2 + rows + sum(len(wrap(note, _LINE)) for note in summary.notes)


def _packages(source: str) -> str:
    packages = "booktabs,adjustbox"
    if "{longtable}" in source:
        packages += ",longtable"
    if r"\captionof" in source:
        packages += ",capt-of"
    needs = rf"Needs \usepackage{{{packages}}}"
    if any(width(c) == 2 for c in source):
        return needs + r", and xelatex with \usepackage{xeCJK} for the East Asian text."
    if any(c > "\u017f" and c.isalpha() for c in source):
        return needs + ", and xelatex or lualatex with a font for the non-Latin text."
    return needs + ("." if source.isascii() else r" and \usepackage[T1]{fontenc}.")


def _facts(facts: list[tuple[str, str]]) -> str:
    pairs, long = pair_facts(facts, _LINE // 2)
    lines = [" & ".join(escape(text) for fact in pair for text in fact) for pair in pairs]
    lines += [rf"\multicolumn{{4}}{{@{{}}l@{{}}}}{{{_cell(' '.join(f), _LINE)}}}" for f in long]
    return _tabular(r"lr@{\qquad}lr", [r"\toprule", *(line + r" \\" for line in lines)])


def _tables(table: FormattedTable, longtable: bool | None) -> list[str]:
    """One environment, or one for each panel of a table that is too wide."""
    parts = panels(table, _SCALED_LINES[0])
    if longtable is None:
        longtable = sum(parts[0].height(row) for row in [*table.rows, *table.footer]) > _PAGE
    if longtable or len(parts) > 1:  # a longtable cannot be scaled
        parts = panels(table, _LINE if longtable else _SCALED_LINES[1])
    return [_table(panel, longtable) for panel in parts]


def _table(panel: Panel, longtable: bool) -> str:
    table = panel.table
    columns = "".join("l" if left else "r" for left in table.left)
    head = [r"\toprule", *_groups(panel), _row(table.header, panel, True), r"\midrule"]
    if table.title:
        title = rf"\textit{{{_cell(table.title, _LINE)}}}"
        head.insert(0, rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}{{{title}}} \\")
    # In a longtable, a star keeps a row on one page with its errors.
    body = [
        _row(row, panel) + ("*" if longtable and row is not lines[-1] else "")
        for lines in table.body
        for row in lines
    ]
    if table.footer:
        body += [r"\midrule", *(_row(row, panel) for row in table.footer)]
    if not longtable:
        return _tabular(columns, head + body)
    begin = rf"\begin{{longtable}}{{@{{}}{columns}@{{}}}}"
    end = r"\end{longtable}\addtocounter{table}{-1}"  # it takes a number even without a caption
    return "\n".join([begin, *head, r"\endhead\bottomrule\endfoot", *body, end])


def _groups(panel: Panel) -> list[str]:
    """The headings of groups of columns, each centred over a rule."""
    cells, rules = [], []
    for heading, part in panel.table.spans:
        text = _cell(heading, panel.span_width(part), left=False, is_heading=True)
        cells.append(rf"\multicolumn{{{len(part)}}}{{c}}{{{text}}}")
        if heading:
            rules.append(rf"\cmidrule(l){{{part[0] + 1}-{part[-1] + 1}}}")
    return [" & ".join(cells) + r" \\", "".join(rules)] if rules else []


def _tabular(columns: str, lines: list[str]) -> str:
    begin = rf"\begin{{adjustbox}}{{max width=\linewidth}}\begin{{tabular}}{{@{{}}{columns}@{{}}}}"
    return "\n".join([begin, *lines, r"\bottomrule", r"\end{tabular}\end{adjustbox}\par\medskip"])


def _row(row: Row, panel: Panel, is_heading: bool = False) -> str:
    cells = zip(row, panel.widths, panel.table.left)
    return " & ".join(_cell(text, room, left, is_heading) for text, room, left in cells) + r" \\"


def _cell(text: str, room: int, left: bool = True, is_heading: bool = False) -> str:
    """Text in a cell, on several lines if it has more than `room` characters."""
    if isinstance(text, Number):
        digits, stars, room = split_stars(text)
        marks = stars + (rf"\phantom{{{'*' * room}}}" if room > 0 else "")
        return _number(digits) + (f"$^{{{marks}}}$" if marks else "")
    lines = [escape(line) for line in wrap(text, room)]
    if len(lines) == 1:
        return lines[0]
    column, indent = ("l", r"\quad ") if left else ("r", "")
    if is_heading:  # it stands on its last line
        stacked = r"\\[-3pt]".join(rf"\strut {line}" for line in lines)
        return rf"\shortstack[{column}]{{{stacked}}}"
    stacked = (r"\\" + indent).join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{column}@{{}}}}{stacked}\end{{tabular}}"


def _number(text: str) -> str:
    """A number with a true minus sign and a power of ten."""
    if text.endswith(")"):  # a standard error, whose digits line up with the coefficient's above
        return "(" + _number(text[1:-1]) + r"\rlap{)}"
    source = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", text).replace("inf", r"\infty")
    return text if source == text and "-" not in text else f"${source}$"


def escape(text: str) -> str:
    """Make LaTeX print text as it is."""
    source = "".join(_ESCAPES.get(c, c) for c in unicodedata.normalize("NFC", text))
    source = re.sub(r"([-',])(?=\1)", r"\1{}", source)  # two in a row would make a ligature
    # After the end of a row or a rule, these would be read as its argument.
    return "{}" + source if source.lstrip().startswith(("[", "*")) else source


def _paragraph(text: str) -> str:
    """Running text, in which a line may end inside a very long name."""
    return " ".join(r"\allowbreak{}".join(map(escape, wrap(word, 30))) for word in text.split(" "))
