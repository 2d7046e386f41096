"""Model-written rewrites, each restated from the public bug report that its docstring names.

Reports were taken as a search gave them. Left out were about 270 that the IR cannot express, such
as faults of aliasing, unknown sizes or control flow, 340 whose fault the corpus already had, and
290 that did not say what was wrong or had no happy path.
"""

import importlib
import pkgutil

TOPICS = [importlib.import_module(f".{x.name}", __name__) for x in pkgutil.iter_modules(__path__)]
