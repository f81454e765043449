"""Python imports this at start-up when the launcher has put its folder on PYTHONPATH.

The folder holds nothing else, so that it shadows none of the job's modules.
"""

import importlib
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def attach_probe() -> None:
    # Loaded by path and under its own name: the job's interpreter may lack samestep, or have another version.
    package = os.path.dirname(HERE)
    spec = importlib.util.spec_from_file_location(
        "_samestep_probe", os.path.join(package, "__init__.py"), submodule_search_locations=[package]
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module(spec.name + ".attach").attach()


def run_shadowed_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


attach_probe()
run_shadowed_sitecustomize()
