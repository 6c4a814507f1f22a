"""From groups of nodes to kernels on views. Importing the package fills the table of lowerings."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
