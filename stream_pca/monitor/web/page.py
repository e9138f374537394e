"""Builds a self-contained HTML page whose Content-Security-Policy allows only its own script."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import NamedTuple

_SHARED_SCRIPTS = ("dom", "chart", "timeline", "scatter", "spectrum", "panels", "alarm_detail")
_PAGE_SCRIPTS = {
    "dashboard": ("address", "fleet", "alarm_list", "dashboard"),
    "report": ("history", "report"),
}


class Page(NamedTuple):
    html: str
    policy: str  # its Content-Security-Policy


def _read_static_file(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def build_page(name: str, *, connect_src: str = "'none'", data: str = "null") -> Page:
    """Build a page from static/NAME.html and its scripts, and embed the JSON text `data`."""
    style = _read_static_file("style.css")
    sources = [_read_static_file(f"{stem}.js") for stem in _SHARED_SCRIPTS + _PAGE_SCRIPTS[name]]
    script = "\n".join(['"use strict";', *sources])
    policy = (
        f"default-src 'none'; script-src {_compute_csp_hash(script)}; "
        f"style-src {_compute_csp_hash(style)}; "
        f"img-src data:; connect-src {connect_src}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    html = Template(_read_static_file("page.html")).substitute(
        policy=policy,
        style=style,
        body=Template(_read_static_file(f"{name}.html")).substitute(
            plots=_read_static_file("plots.html")
        ),
        data=data.replace("<", "\\u003c"),
        script=script,
    )
    return Page(html, policy)
