"""Terminal output in which users' and servers' words are never read as markup."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

PIPE_WIDTH = 150


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = PIPE_WIDTH
    return made


def show_table(
    to: Console, title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]
) -> None:
    """A leading > in a column's name aligns it to the right. Empty columns are left out."""
    kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    headers = [
        Column(columns[i][1:], justify="right", no_wrap=True)
        if columns[i].startswith(">")
        else Column(columns[i], overflow="fold")
        for i in kept
    ]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(row[index]) for index in kept))
    # In a narrow terminal the gaps between columns go before any word is broken.
    if (
        to.measure(table, options=to.options.update_width(PIPE_WIDTH)).minimum + len(kept)
        > to.width
    ):
        table.padding = (0, 0)
    to.print(Text(f"\n{title}", "bold"))
    to.print(table)
