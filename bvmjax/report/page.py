"""An HTML page that holds all it shows, and loads and runs nothing."""

import base64
import html
import importlib.resources
from collections.abc import Iterable

GENERATOR = '<meta name="generator" content="bvmjax">'


def element(tag: str, text: str, kind: str = "") -> str:
    """With this text, and `kind` as its class."""
    return f"<{tag}{f' class={kind}' * bool(kind)}>{html.escape(text)}</{tag}>"


def link(target: str, text: str) -> str:
    """To a place on the page, or to a file beside it."""
    return f'<a href="{html.escape(target)}">{html.escape(text)}</a>'


def image(png: bytes, description: str, caption: str = "") -> str:
    """As a figure. The description stands in for it where it cannot be seen."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    above = element("figcaption", caption, "note") if caption else ""
    return f'<figure>{above}<img alt="{html.escape(description)}" src="{source}"></figure>'


def gallery(images: Iterable[str]) -> str:
    """Side by side, as far as they fit."""
    return f"<div class=gallery>{''.join(images)}</div>"


def document(title: str, opening: Iterable[str], sections: dict[str, list[str]]) -> str:
    """From pieces of HTML. The title and the names of the sections are text."""
    style = (importlib.resources.files(__package__) / "page.css").read_text(encoding="utf-8")
    contents = "".join(link(f"#part-{place}", name) for place, name in enumerate(sections))
    parts = (
        f"<section id=part-{place}>{element('h2', name)}{''.join(pieces)}</section>"
        for place, (name, pieces) in enumerate(sections.items())
    )
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    lines = [
        f'<!doctype html><html lang="en"><meta charset="utf-8">{GENERATOR}',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f'<link rel="icon" href="data:,">{element("title", title)}<style>{style}</style>',
        f"<main>{element('h1', title)}{''.join(opening)}<nav>{contents}</nav>",
        *parts,
        "</main></html>\n",
    ]
    return "\n".join(lines)
