"""Templates, the files that pages load, and the policy that lets nothing else run."""

import base64
import functools
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tunarag import __version__
from tunarag_service.dashboard import formats

_LOCKED = "default-src 'none'; base-uri 'none'"
PAGE_POLICY = (
    f"{_LOCKED}; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'"
)
ASSETS = {
    "style.css": ("style.css", "text/css"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
    "page.js": ("page.js", "text/javascript"),
    "charts.js": ("charts.js", "text/javascript"),
    "chart.js": ("vendor/chart-4.6.5.min.js", "text/javascript"),
}
_FILTERS = (
    "clip",
    "count",
    "dollars",
    "duration",
    "label",
    "measure",
    "moment",
    "number",
    "pretty",
    "setting",
    "signed",
)


@dataclass(frozen=True, slots=True)
class Asset:
    text: str
    media_type: str
    digest: str
    """SHA-256 in base 64, as a policy names it."""


@functools.cache
def asset(name: str) -> Asset:
    path, media_type = ASSETS[name]
    text = files(__package__).joinpath("static", path).read_text(encoding="utf-8")
    return Asset(text, media_type, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


def file_policy() -> str:
    """For a page that holds its own scripts and styles, and may load nothing."""

    def allowed(kind: str) -> str:
        return " ".join(f"'sha256-{asset(name).digest}'" for name in ASSETS if name.endswith(kind))

    return f"{_LOCKED}; script-src {allowed('.js')}; style-src {allowed('.css')}; form-action 'none'"


def render(template: str, **context: Any) -> str:
    """`base` is the dashboard's path, or `None` in a file, which has no links."""
    html = _environment().get_template(template).render(context)
    return html.encode("utf-8", "replace").decode()  # stored text can hold lone surrogates


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(formats, name) for name in _FILTERS}
    environment.globals |= {"asset": asset, "file_policy": file_policy, "version": __version__}
    return environment
