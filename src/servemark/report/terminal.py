"""For a terminal: a report's main tables and conclusion."""

from rich.console import Console
from rich.text import Text

from servemark.report.console import show_table
from servemark.report.document import Document


def show(document: Document, console: Console) -> None:
    for section in document.sections:
        for table in section.tables:
            if table.brief:
                show_table(console, table.title, table.columns, table.rows)
        for caption, text in section.logs:
            console.print(Text(f"\n{caption}", "bold"))
            console.print(Text(text, "dim"), soft_wrap=True)
    console.print(Text("\nConclusion", "bold"))
    for text in document.conclusion:
        console.print(Text(f"  {text}"), soft_wrap=True)
