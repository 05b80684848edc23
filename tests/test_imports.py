"""The layers of the packages are held by import-linter. This holds what it can't."""

from graphlib import TopologicalSorter

import grimp

PACKAGES = "staer_neuro", "staer_hardware", "staer_export", "staer_datasets", "staer_files"


def test_no_modules_import_each_other_in_a_cycle_even_inside_functions():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100
