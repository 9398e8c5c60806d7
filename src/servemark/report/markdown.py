"""The report as GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Sequence

from servemark.report.document import Document, Table


def escape(text: str) -> str:
    one_line = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"([\\`*_\[\]|~$@]|^[#+-](?=.))", r"\\\1", one_line)


def table(content: Table) -> str:
    rule = ["--:" if numeric else "---" for numeric in content.numeric]
    heading, *rows = ([escape(text) for text in row] for row in (content.headings, *content.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def bullets(texts: Sequence[str]) -> str:
    return "\n".join(f"- {escape(text)}" for text in texts)


def render(document: Document) -> str:
    blocks = [f"# {escape(document.title)}", escape(document.byline)]
    blocks += ["## Conclusion", bullets(document.conclusion)]
    if document.further:
        blocks += ["## Further findings", bullets(document.further)]
    for section in document.sections:
        if section.tables or section.logs or not section.charts:
            blocks += [f"## {escape(section.title)}", escape(section.note)]
        for content in section.tables:
            if content.title not in ("", section.title):
                blocks.append(f"### {escape(content.title)}")
            blocks.append(table(content))
        for caption, text in section.logs:
            # No line of an indented block can close it, as one can close a fence.
            indented = "\n".join(f"    {line}" for line in text.splitlines())
            blocks += [f"### {escape(caption)}", indented]
    return "\n\n".join(filter(None, blocks)) + "\n"
