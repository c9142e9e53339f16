"""Debugging tools for TileLang kernels that take your script as it is and need no GPU. PYTEST_DONT_REWRITE"""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.layout import plot_layout
    from tiletools.magics import load_ipython_extension as load_ipython_extension
    from tiletools.magics import unload_ipython_extension as unload_ipython_extension

__all__ = ["plot_layout"]

__getattr__ = lazy_exports(
    __name__, {"plot_layout": "layout", "load_ipython_extension": "magics", "unload_ipython_extension": "magics"}
)
