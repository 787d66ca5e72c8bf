"""The shape of the source, beyond the layers that import-linter checks."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

SOURCE = Path(__file__).parents[2] / "src/counterfoil"


def test_no_folder_but_cli_holds_more_than_14_modules():
    modules = [file for file in SOURCE.rglob("*.py") if file.name != "__init__.py"]
    counts = Counter(str(file.parent.relative_to(SOURCE)) for file in modules)
    del counts["cli"]  # it has one for each command

    assert max(counts.values()) <= 14, counts.most_common(3)


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("counterfoil", exclude_type_checking_imports=False, cache_dir=None)
    importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}

    assert importers["counterfoil.errors"]
    try:
        TopologicalSorter(importers).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(error.args[1]), pytrace=False)
