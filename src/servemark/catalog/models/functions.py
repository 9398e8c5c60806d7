"""Where a Python function lives: `module:predict` or `file.py:predict`."""

import json
from dataclasses import dataclass
from pathlib import Path

from servemark.core.errors import InputError


@dataclass(frozen=True)
class Function:
    folder: Path
    module: str
    name: str

    @property
    def artifact(self) -> dict[str, str]:
        return {"folder": str(self.folder), "module": self.module, "function": self.name}

    @property
    def file(self) -> Path | None:
        """Unknown for a module of an installed package."""
        base = self.folder.joinpath(*self.module.split("."))
        places = (self.folder / f"{self.module}.py", Path(f"{base}.py"), base / "__init__.py")
        return next((place for place in places if place.is_file()), None)

    def export(self, folder: Path) -> Path:
        (folder / "function.json").write_text(json.dumps(self.artifact))
        return folder / "function.json"


def parse(source: str) -> Function | None:
    """A module is looked for in the folder before its name, and then among installed packages."""
    place, _, name = (f"{source}:predict" if source.endswith(".py") else source).rpartition(":")
    if not place or not name.isidentifier() or Path(f"{place}:{name}").exists():
        return None
    path = Path(place).absolute()
    if not (path.is_file() if path.suffix == ".py" else path.parent.is_dir()):
        raise InputError(f"cannot read {place}: No such file or directory. Check the path.")
    return Function(path.parent, path.name.removesuffix(".py"), name)
