"""The IPython extension. See docs/notebooks.md."""

from tiletools.magics.extension import load_ipython_extension, unload_ipython_extension

__all__ = ["load_ipython_extension", "unload_ipython_extension"]
