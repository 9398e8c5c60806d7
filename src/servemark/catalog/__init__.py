"""What there is to choose from: models, runtimes, protocols and stacks."""
