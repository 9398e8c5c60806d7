"""Terminal output in which users' and servers' words are never read as markup."""

import rich.table
from rich import box
from rich.console import Console, Group
from rich.text import Text

from servemark.report.document import Table

PIPE_WIDTH = 150


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = PIPE_WIDTH
    return made


def show_table(to: Console, table: Table) -> None:
    if table.rows and any(map(any, table.rows)):
        to.print(draw(to, table))


def draw(to: Console, table: Table) -> Group:
    """Empty columns are left out."""
    kept = [index for index in range(len(table.columns)) if any(row[index] for row in table.rows)]
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for index in kept:
        if table.numeric[index]:
            drawn.add_column(table.headings[index], justify="right", no_wrap=True)
        else:
            drawn.add_column(table.headings[index], overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(row[index]) for index in kept))
    # In a narrow terminal the gaps between columns go before any word is broken.
    least = to.measure(drawn, options=to.options.update_width(PIPE_WIDTH)).minimum
    if least + len(kept) > to.width:
        drawn.padding = (0, 0)
    return Group(Text(f"\n{table.title}", "bold"), drawn)
