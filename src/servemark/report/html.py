"""One HTML file that needs no network and no script: the charts are drawn into it as SVG."""

import itertools
import re
from pathlib import Path

import jinja2
import vl_convert
from markupsafe import Markup

from servemark.report.document import Chart, Document

_TEMPLATE = Path(__file__).with_name("page.html.jinja")


def render(document: Document) -> str:
    numbers = itertools.count()

    def svg(chart: Chart) -> Markup:
        # Vega escapes the text that it draws. Its ids restart in each chart, so make them unique.
        drawn, number = vl_convert.vegalite_to_svg(chart.spec, allowed_base_urls=[]), next(numbers)
        return Markup(re.sub(r'(id="|"url\(#)(?=clip|gradient)', rf"\g<1>c{number}-", drawn))

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(_TEMPLATE.read_text(encoding="utf-8"))
    return template.render(document=document, svg=svg)
