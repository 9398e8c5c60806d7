"""From a results folder to its report."""

import itertools
import re
from datetime import datetime
from pathlib import Path

from servemark import store
from servemark.analysis.overview import Overview, analyse
from servemark.core import files
from servemark.report import html
from servemark.report.compose import compose


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60]}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(folder for folder in candidates if not folder.exists())


def overview(folder: Path) -> Overview:
    return analyse(store.read(folder))


def write_html(folder: Path, analysed: Overview) -> Path:
    page = folder / "report.html"
    files.write_atomically(page, html.render(compose(analysed)).encode())
    return page
