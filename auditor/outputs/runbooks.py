"""The manual as web pages, so that an alert's runbook link works wherever the daemon does.

`docs` beside this file is a link to the project's docs directory, which the wheel holds as a copy.
"""

import base64
import hashlib
import posixpath
import re
from functools import cache
from html import escape
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

_PACKAGE_DIRECTORY = Path(__file__).parent
_STYLE = """
:root { color-scheme: light dark; }
body { max-width: 56rem; margin: 0 auto; padding: 1rem; font: 16px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
code { font-size: 0.875em; }
pre { padding: 0.75rem; border-radius: 6px; background: #8882; white-space: pre-wrap; }
table { display: block; overflow-x: auto; border-collapse: collapse; }
th, td { padding: 0.3rem 0.6rem; border: 1px solid #8886; text-align: left; vertical-align: top; }
:target { background: #fc04; }
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# Send this as the header. Under the report page's policy a runbook is readable, but has no style.
CONTENT_SECURITY_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none'; form-action 'none'"


def render_runbook(path: str) -> str | None:
    """The page at a URL's path, such as `/docs/checks/large-partition.md`, or None if there is none."""
    return _render_page(path) if path in _list_pages() else None


@cache
def _list_pages() -> dict[str, Path]:
    """Returns the files by URL path. Requests only look up this map, so their text never reaches the file
    system.
    """
    return {
        f"/{file.relative_to(_PACKAGE_DIRECTORY).as_posix()}": file
        for file in (_PACKAGE_DIRECTORY / "docs").rglob("*.md")
    }


@cache
def _render_page(path: str) -> str:
    markdown = MarkdownIt("js-default").disable("image")  # with tables, and with HTML left as text
    tokens = markdown.parse(_list_pages()[path].read_text("utf-8"))
    headings = []
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open":
            headings.append("".join(child.content for child in inline.children or ()))
            opening.attrSet("id", _build_anchor(headings[-1]))
        _strip_unserved_links(inline, posixpath.dirname(path))
    # Links are relative, as a proxy may serve the daemon under a prefix.
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(' · '.join([*headings[:1], 'cassandra-auditor']))}</title><style>{_STYLE}</style>"
        f'<nav><a href="{"../" * (path.count("/") - 1)}">Open the report</a></nav>'
        f"<main>{markdown.renderer.render(tokens, markdown.options, {})}</main></html>"
    )


def _build_anchor(heading: str) -> str:
    """Returns the anchor that GitHub generates for `heading`, so that one link works in both places."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _strip_unserved_links(inline: Token, directory: str) -> None:
    """Replaces each link to a repository file that is not served with the link's text."""
    is_served = True
    for child in inline.children or ():
        if child.type == "link_open":
            target = str(child.attrs["href"]).partition("#")[0]
            is_served = (
                not target or "://" in target or posixpath.normpath(f"{directory}/{target}") in _list_pages()
            )
        if child.type in ("link_open", "link_close"):
            child.hidden = not is_served
