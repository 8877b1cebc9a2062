"""The import graph of the package, including deferred and type-checking imports."""

import graphlib

import grimp


def test_no_import_cycle_exists():
    graph = grimp.build_graph("jupyter_opendatasci", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    # `static_order` raises CycleError, which names the modules of the cycle.
    ordered_modules = list(graphlib.TopologicalSorter(imports).static_order())

    assert ordered_modules.index("jupyter_opendatasci.turns") < ordered_modules.index(
        "jupyter_opendatasci.agent.loop"
    )
