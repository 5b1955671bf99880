"""A table as LaTeX, Markdown and HTML. In each, whatever a cell holds stays text."""

import html
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

Writer = Callable[[str], str]

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Bare, these could join a dash or the end of the row before.
    **{character: f"{{{character}}}" for character in "-[]*"},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return rf"$\{name.lower() if letter.islower() else name.capitalize()}$"


def latex_text(text: str) -> str:
    """pdfLaTeX knows Latin and, from here, Greek letters. Other scripts need LuaLaTeX."""
    escaped = (_greek(c) if c in _GREEK else _LATEX.get(c, c) for c in " ".join(text.split()))
    return "".join(escaped)


def _latex_number(text: str) -> str:
    if text == "-":
        return "--"
    power = re.sub(r"e\+?(-?)0*(\d+)$", r"\\times10^{\1\2}", text).replace("inf", r"\infty")
    return "$" + power.removeprefix(r"1\times") + "$"


def markdown_text(text: str) -> str:
    """With a backslash before all punctuation that could be markup."""
    return re.sub(r"([!-+./:-<>-@\[-`{-~])", r"\\\1", " ".join(text.split()))


class Table(NamedTuple):
    """The `columns` hold written cells. Those in `text` are words, and the rest numbers."""

    caption: str
    columns: dict[str, list[str]]
    text: frozenset[str]

    def _rows(self, words: Writer, numbers: Writer = str) -> list[tuple[str, ...]]:
        written = (
            map(words if name in self.text else numbers, cells)
            for name, cells in self.columns.items()
        )
        return list(zip(*written, strict=True))

    def latex(self) -> str:
        """A `tabular`, which needs the package booktabs."""
        heading, *body = (
            " & ".join(row) + r" \\"
            for row in [
                tuple(map(latex_text, self.columns)),
                *self._rows(latex_text, _latex_number),
            ]
        )
        alignment = "".join("l" if name in self.text else "r" for name in self.columns)
        lines = [f"% {' '.join(self.caption.split())}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def markdown(self) -> str:
        """Under its caption."""
        rules = tuple("---" if name in self.text else "---:" for name in self.columns)
        rows = [tuple(map(markdown_text, self.columns)), rules, *self._rows(markdown_text)]
        lines = [f"Table: {markdown_text(self.caption)}", ""]
        return "\n".join(lines + [f"| {' | '.join(row)} |" for row in rows]) + "\n"

    def html(self) -> str:
        """It scrolls sideways where the screen is too narrow."""

        def row(cells: tuple[str, ...], tag: str) -> str:
            kinds = (" class=text" * (name in self.text) for name in self.columns)
            pairs = zip(kinds, cells, strict=True)
            return f"<tr>{''.join(f'<{tag}{kind}>{cell}</{tag}>' for kind, cell in pairs)}</tr>"

        heading = row(tuple(map(html.escape, self.columns)), "th")
        body = "\n".join(row(cells, "td") for cells in self._rows(html.escape, html.escape))
        return (
            f"<p class=caption>{html.escape(self.caption)}</p><div class=scroll tabindex=0>"
            f"<table><thead>{heading}</thead><tbody>{body}</tbody></table></div>"
        )
