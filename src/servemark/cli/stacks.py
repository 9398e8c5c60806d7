"""`stacks`."""


def stacks() -> None:
    """Show which stacks can run here, and what the others lack."""
    from servemark.catalog.stacks import STACKS
    from servemark.experiment.provisioning import status
    from servemark.report.console import console, show_table
    from servemark.report.document import Table

    rows = [
        [stack.name, ", ".join(stack.runtimes), ", ".join(stack.protocols), status(stack)]
        for stack in STACKS.values()
        if stack.runtimes
    ]
    show_table(console(), Table("Stacks", ["Stack", "Runtimes", "Protocols", "Status"], rows))
