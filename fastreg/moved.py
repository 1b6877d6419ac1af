"""Modules that pickles of earlier releases name, and that have another home."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "fastreg.data.categories.coding": "fastreg.data.design.coding",
    "fastreg.data.categories.levels": "fastreg.data.design.levels",
    "fastreg.data.monomials": "fastreg.data.views.monomials",
    "fastreg.estimators.poisson": "fastreg.estimators.glm",
    "fastreg.estimators.summary_table": "fastreg.inference.summary",
    "fastreg.kernels.step_state": "fastreg.kernels.sgd.state",
    "fastreg.solvers.columns": "fastreg.solvers.statistics.column_stats",
    "fastreg.solvers.inference.likelihood": "fastreg.inference.likelihood",
    "fastreg.solvers.inference.separation": "fastreg.inference.separation",
    "fastreg.solvers.moments": "fastreg.solvers.statistics.moments",
    "fastreg.solvers.running": "fastreg.solvers.statistics.running_moments",
}


class MovedModules:
    """An import hook. Python asks it last, only for modules that it has not found."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if any(moved.startswith(f"{name}.") for moved in MOVED):  # a package that is gone
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
