"""`stacks`."""


def stacks() -> None:
    """Show which stacks can run here, and what the others lack."""
    from servemark.report.console import console, show_table
    from servemark.runner.provisioning import status
    from servemark.stacks import STACKS

    rows = [
        [stack.name, ", ".join(stack.runtimes), ", ".join(stack.protocols), status(stack)]
        for stack in STACKS.values()
        if stack.runtimes
    ]
    show_table(console(), "Stacks", ["Stack", "Runtimes", "Protocols", "Status"], rows)
