"""A table as plain text, Markdown, LaTeX or CSV. Whatever is in a cell stays text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

Cells = Sequence[Sequence[str]]
"""Rows of text. The first is the header, and the first column names the others."""

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|$&~@:]")
_LATEX_COMMANDS = """
    α alpha  β beta  γ gamma  δ delta  ε varepsilon  ϵ epsilon  ζ zeta  η eta  θ theta  ϑ vartheta  ι iota
    κ kappa  λ lambda  μ mu  µ mu  ν nu  ξ xi  π pi  ρ rho  σ sigma  ς varsigma  τ tau  υ upsilon  φ varphi
    ϕ phi  χ chi  ψ psi  ω omega  Γ Gamma  Δ Delta  Θ Theta  Λ Lambda  Ξ Xi  Π Pi  Σ Sigma  Υ Upsilon  Φ Phi
    Ψ Psi  Ω Omega  × times  ± pm  · cdot  ≤ leq  ≥ geq  ≠ neq  ≈ approx  ∼ sim  ∞ infty  → rightarrow
    ← leftarrow  ↑ uparrow  ↓ downarrow  ∇ nabla  ∂ partial  ∈ in  √ surd  ℓ ell
"""
_LATEX_MATH = (
    {sign: f"\\{command}" for sign, command in re.findall(r"(\S) (\w+)", _LATEX_COMMANDS)}
    | {sign: f"^{digit}" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {sign: f"_{digit}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {"−": "-", "⁻": "^-"}
)
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after the end of a row, they would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
    | {sign: f"${math}$" for sign, math in _LATEX_MATH.items()}
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def in_format(suffix: str, cells: Cells, records: Sequence[Mapping[str, object]]) -> bytes:
    """A .csv file with the `records`, or a .md or .tex file with the `cells`."""
    text = to_csv(records) if suffix == ".csv" else to_markdown(cells) if suffix == ".md" else to_latex(cells)
    return text.encode(errors="backslashreplace")


def to_text(cells: Cells) -> str:
    """With its columns aligned, for a terminal, which gives a Chinese letter two columns."""
    rows = [[_one_line(cell) for cell in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "".join("   ".join(map(set_cell_size, row, widths)).rstrip() + "\n" for row in rows)


def to_markdown(cells: Cells) -> str:
    header, *body = ([_MARKDOWN_SIGNS.sub(r"\\\g<0>", _one_line(cell)) for cell in row] for row in cells)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def to_latex(cells: Cells) -> str:
    """A `tabular` with the rules of the booktabs package."""

    def escaped(cell: str) -> str:
        return re.sub("-(?=-)", "-{}", _one_line(cell).translate(_LATEX_SIGNS))  # two hyphens make a dash

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{l{'c' * (len(cells[0]) - 1)}}}"
    needs = r"% needs \usepackage{booktabs}"
    if letters := sorted({letter for letter in "".join([header, *body]) if not _is_latin(letter)}):
        needs += f", and XeLaTeX or LuaLaTeX with a font that has {''.join(letters)}"
    lines = [needs, begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def to_csv(records: Sequence[Mapping[str, object]]) -> str:
    """A row for each record. Text that a spreadsheet would run as a formula gets an apostrophe first."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(records[0])
    writer.writerows(map(inert, record.values()) for record in records)
    return text.getvalue()


def _is_latin(letter: str) -> bool:
    """Whether pdfLaTeX reads it without a package."""
    return letter < "ſ" or letter in "–—‘’“”…"


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
