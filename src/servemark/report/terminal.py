"""For a terminal: a report's main tables and conclusion."""

import textwrap

from rich.console import Console
from rich.text import Text

from servemark.report.console import show_table
from servemark.report.document import Document


def show(document: Document, console: Console) -> None:
    for section in document.sections:
        for table in section.tables:
            if table.brief:
                show_table(console, table)
        for caption, text in section.logs:
            console.print(Text(f"\n{caption}", "bold"))
            console.print(Text(text, "dim"), soft_wrap=True)
    console.print(Text("\nConclusion", "bold"))
    for text in document.conclusion:
        # A command stays on one line, so that it can be copied.
        if console.is_terminal and "servemark " not in text:
            text = "\n    ".join(textwrap.wrap(text, console.width - 4, break_on_hyphens=False))
        console.print(Text(f"  {text}"), soft_wrap=True)
