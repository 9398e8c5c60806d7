import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

CRATES = sorted((Path(__file__).parents[2] / "rust").iterdir())


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_no_rust_modules_import_each_other_in_a_cycle(crate):
    sources = {path.stem: path.read_text() for path in crate.glob("src/*.rs")}
    imports = {
        module: set(re.findall(r"\w+", " ".join(re.findall(r"crate::(\w+|\{[^;]*)", text))))
        for module, text in sources.items()
    }
    order = TopologicalSorter({m: used & sources.keys() - {m} for m, used in imports.items()})
    assert sorted(order.static_order()) == sorted(sources)
