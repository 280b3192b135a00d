"""Libraries that few users need are imported when used, and a missing one names its extra."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; in jaxcollapse's folder, run: pip install '.[{extra}]'"
        ) from None
