"""The table writer: what it prints is read back and compared with what it was given."""

import csv
import io
import pickle
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from wcwidth import wcswidth

from modelavg.report import Summary, Table

AWKWARD = [
    *("I(x < 3)", "a_b", "_a_", "R&D", "50%", "a|b", "<script>", "$x$", "*a*", "`a`", "[a](b)"),
    *(r"\(a\)", "a&amp;b", "~~a~~", "#{x^2}", 'Q("GDP per head")', "收入", "e\u0301cole", "007"),
    *("long_name_" * 6, "很长的名字" * 12),
]
FORMATS = ["as_text", "as_html", "as_latex", "as_markdown", "as_csv"]


def awkward_summary():
    frame = pd.DataFrame({"coef": np.arange(len(AWKWARD)) + 0.5, "<i>$": 1}, AWKWARD)
    return Summary("<b>$1", [("a<b", "$c$")], [Table(frame, "<u>")], ["<a> & *b*", "1. x", "# y"])


def printed(values, digits=4, shares=()):
    table = Table(pd.DataFrame({"v": pd.Series(values, dtype=object)}), shares=shares)
    lines = Summary("", [], [table], digits=digits).as_text().splitlines()
    return [" ".join(line.split()[1:]) for line in lines[3:-1]]


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.cells, self.runs, self.inside = set(), [], [], False
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag in ("td", "th"):
            self.cells.append("")
            self.inside = True

    def handle_endtag(self, tag):
        self.inside &= tag not in ("td", "th")

    def handle_data(self, data):
        self.runs.append(data)
        if self.inside:
            self.cells[-1] += data


@pytest.mark.parametrize("digits", [2, 4, 6])
@pytest.mark.parametrize("span", [0, 2, 5, 12])
def test_a_column_has_one_format_and_every_number_reads_back(span, digits):
    for power in range(-12, 13):
        values = [m * 10.0**e for e in (power, power + span) for m in (1, -1.2345678, 9.99999)]
        texts = printed(values, digits)
        assert (
            len({re.sub(r"\d", "0", text.partition(".")[2]).replace("-", "+") for text in texts})
            == 1
        )
        np.testing.assert_allclose(
            list(map(float, texts)), values, rtol=0.05 if digits > 2 else 0.5
        )
        assert max(map(len, texts)) <= digits + 10


def test_special_values():
    values = [
        0.0,
        -0.0,
        np.nan,
        pd.NA,
        None,
        -np.inf,
        526,
        np.int8(3),
        True,
        "HC1",
        np.float32(0.5),
    ]
    expected = ["0.0000", "0.0000", "nan", "nan", "", "-inf", "526", "3", "True", "HC1", "0.5000"]
    assert printed(values) == expected
    assert printed([1e-12, -1e-12, 0.25], shares=["v"]) == ["0.0000", "0.0000", "0.2500"]
    assert printed([0.051, 0.001, 12.345], digits=2) == ["0.051", "0.001", "12.345"]


def test_text_lines_up_and_loses_nothing():
    lines = awkward_summary().as_text().splitlines()
    assert max(map(wcswidth, lines)) <= 80
    assert len({wcswidth(line[: line.index(".5000")]) for line in lines if ".5000" in line}) == 1
    labels = "".join(re.sub(r"\d+\.5000 +1$", "", line) for line in lines).replace(" ", "")
    assert all(name.replace(" ", "") in labels for name in AWKWARD)


@pytest.mark.parametrize("seed", range(20))
def test_any_table_fits_80_columns_and_keeps_every_cell(seed):
    rng = np.random.default_rng(seed)
    columns = rng.choice(AWKWARD, rng.integers(1, 16))
    frame = pd.DataFrame(rng.uniform(1, 9999, (4, len(columns))), rng.choice(AWKWARD, 4), columns)
    facts = [(name, name) for name in rng.choice(AWKWARD, 5)]
    summary = Summary("title " * 30, facts, [Table(frame, "x" * 99, frame + 0.5)], ["y" * 200])
    text = summary.as_text()
    assert max(map(wcswidth, text.splitlines())) <= 80
    for value in frame.to_numpy().ravel():
        assert f"{value:.4f}" in text
        assert f"({value + 0.5:.4f})" in text


def test_errors_go_under_their_cells_and_the_footer_under_a_rule():
    frame = pd.DataFrame({"A": [1.0, None], "B": [2.0, 3.0]}, ["x", "z"], dtype=object)
    errors = pd.DataFrame({"A": [0.1, None], "B": [0.2, 0.3]}, ["x", "z"], dtype=object)
    table = Table(frame.rename_axis("term"), "", errors, pd.DataFrame({"A": 9, "B": 8}, ["N"]))
    lines = Summary("", [], [table], digits=1).as_text().splitlines()[1:-1]
    assert [" ".join(line.split())[:13] for line in lines] == [
        *("term A B", "-" * 13, "x 1.0 2.0", "(0.1) (0.2)", "z 3.0", "(0.3)", "-" * 13, "N 9 8")
    ]
    assert lines[2].index(".") == lines[3].index(".")
    with pytest.raises(ValueError, match="errors has the rows 'z', 'x'"):
        Table(frame, errors=errors[::-1])
    with pytest.raises(ValueError, match="footer has the columns 'A'"):
        Table(frame, footer=frame[["A"]])


def test_html_keeps_names_as_text_and_hides_them_from_mathjax():
    source = awkward_summary()._repr_html_()
    parsed = Parsed(source)
    assert set(AWKWARD) <= set(parsed.cells)
    assert parsed.tags <= {"div", "table", "caption", "thead", "tbody", "tr", "th", "td", "span"}
    assert all(len(run) == 1 for run in parsed.runs if "$" in run or "\\" in run)
    assert set(re.findall(r"color:(\w+|#)", source)) == {"inherit"}


def test_markdown_keeps_names_as_text():
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    source = awkward_summary().as_markdown()
    parsed = Parsed(parser.render(source))
    assert set(AWKWARD) <= set(parsed.cells)
    assert parsed.tags <= {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    assert not re.search(r"(?<!\\)\$", source)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("R&D_50%#$", r"R\&D\_50\%\#\$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a<b|c", r"a\textless{}b\textbar{}c"),
        ("[T.b]", "{}[T.b]"),
        ("a--b", "a-{}-b"),
        ("σ²", r"$\sigma$$^2$"),
    ],
)
def test_latex_keeps_names_as_text(name, source):
    latex = Summary("", [], [Table(pd.DataFrame({"v": -1.5e-9}, [name]))]).as_latex()
    assert source + r" & $-1.500{\times}10^{-9}$ \\" in latex.splitlines()


def test_only_a_table_longer_than_a_page_is_a_longtable_unless_told_otherwise():
    frame = pd.DataFrame({"v": np.arange(200) + 0.5})
    summary = Summary("", [], [Table(frame), Table(frame[:5])])
    for longtable, count in ((None, 1), (True, 2), (False, 0)):
        latex = summary.as_latex(longtable=longtable)
        assert latex.count(r"\begin{longtable}") == count
        assert latex.count(r"\begin{adjustbox}") == 2 - count
        assert ("longtable" in latex.splitlines()[0]) == bool(count)
        assert re.findall(r"(\d+)\.5000", latex) == [str(i) for i in (*range(200), *range(5))]


@pytest.mark.parametrize("method", FORMATS)
@pytest.mark.parametrize(
    "frame", [pd.DataFrame(), pd.DataFrame(columns=["a"]), pd.DataFrame(index=["a"])]
)
def test_empty_tables_print(method, frame):
    assert "Title" in getattr(Summary("Title", [], [Table(frame)]), method)()


def test_control_characters_cannot_break_a_row():
    text = str(Summary("", [], [Table(pd.DataFrame({"v": 1}, ["a\nb\x1b"]))]))
    assert r"a b\x1b" in text


def test_the_members_of_a_summary():
    summary = pickle.loads(pickle.dumps(awkward_summary()))
    assert {name for name in dir(summary) if name[0] != "_"} == {*FORMATS, "tables"}
    assert str(summary) == repr(summary) == awkward_summary().as_text()
    assert summary.tables[0].loc["a_b", "coef"] == 1.5
    with pytest.raises(ValueError, match="digits must be at least 0"):
        Summary("", [], [], digits=-1)


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, modelavg.report.plots, modelavg.forecasts.combination; "
        "print({'matplotlib', 'tabulate', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_points_brackets_and_headings_line_up():
    frame = pd.DataFrame({"first": [12.5, -0.00019], "other": [-67.665368, 2.9e-5]}, list("ab"))
    lines = str(Summary("", [], [Table(frame, errors=abs(frame))])).splitlines()
    header, rows = lines[1], lines[3:-1]
    assert len({(row.index("."), row.rindex(".")) for row in rows}) == 1
    assert {len(row.rstrip(")")) for row in rows} == {len(header)}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (0.25, ["0.0000", "0.2500"]),
        (3.283e-05, ["0.000000", "0.000033"]),
        (3.283e-09, ["-1.000e-12", "3.283e-09"]),
        (2e5, ["0.00", "200000.00"]),
    ],
)
def test_columns_share_the_format_that_their_scale_needs(error, expected):
    table = Table(pd.DataFrame({"a": [-1e-12], "b": [error]}), scales={("a", "b"): [error]})
    assert str(Summary("", [], [table])).splitlines()[3].split()[1:] == expected


def test_csv_reads_back_unrounded_with_errors_in_columns_of_their_own():
    frame = pd.DataFrame({"v": -np.pi * 10.0 ** -np.arange(len(AWKWARD))}, AWKWARD)
    source = Summary("", [], [Table(frame, "Title", abs(frame))]).as_csv()
    read = pd.read_csv(io.StringIO(source), index_col=0)
    pd.testing.assert_frame_equal(
        read, frame.assign(**{"v std err": -frame["v"]}), rtol=1e-9, atol=0
    )


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", " =a", '=f("a,b")'])
def test_csv_keeps_a_formula_as_text_wherever_it_stands(name):
    table = Table(pd.DataFrame({name: [name], "v": [-1.5]}, [name]), name)
    rows = csv.reader(io.StringIO(Summary(name, [(name, name)], [table], [name]).as_csv()))
    assert {field for row in rows for field in row} == {"'" + name, "", "v", "-1.5"}


def test_groups_of_columns_stay_together_under_their_headings():
    columns = pd.MultiIndex.from_product([AWKWARD[:5], ["mean", "sd", "share"]])
    summary = Summary("", [], [Table(pd.DataFrame([np.arange(15) + 0.5], ["x"], columns))])
    lines = str(summary).splitlines()
    for number, name in enumerate(AWKWARD[:5]):
        row = next(i for i, line in enumerate(lines) if name in line)
        rules = [rule.span() for rule in re.finditer("-+", lines[row + 1])]
        start, stop = next(span for span in rules if span[0] <= lines[row].index(name) < span[1])
        assert lines[row + 2][start:stop].split() == ["mean", "sd", "share"]
        assert float(lines[row + 4][start:stop].split()[0]) == 3 * number + 0.5
    assert summary.as_html().count('colspan="3"') == summary.as_latex().count(r"\cmidrule") == 5
    assert "R&D: sd" in summary.as_csv() and "R&amp;D: sd" in summary.as_markdown()


def test_a_caption_is_escaped_and_a_long_table_does_not_float():
    frame = pd.DataFrame({"v": np.arange(80.0)})
    short, long = (Summary("", [], [Table(rows)]) for rows in (frame[:5], frame))
    source = short.as_latex(caption="R&D, 5% of $", label="tab:r_d")
    assert "\\begin{table}[htbp]\n\\caption{R\\&D, 5\\% of \\$}\\label{tab:r_d}" in source
    assert source.endswith("\\end{table}\n")
    source = long.as_latex(caption="All", label="all")
    assert r"\captionof{table}{All}\label{all}" in source and r"\begin{table}" not in source
    assert "capt-of" in source.splitlines()[0]
    with pytest.raises(ValueError, match="only with a caption"):
        short.as_latex(label="a")
    with pytest.raises(ValueError, match="no safe key"):
        short.as_latex(caption="A", label="a}%")
