"""The `mlflow` command, in an environment that nobody has activated."""

import os
import sysconfig

from mlflow.cli import cli

if __name__ == "__main__":
    # It starts uvicorn by name.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    cli()
