"""Runs a kernel's Python text on NumPy, with none of TileLang. It knows the tile-level part of the language.

Where it disagrees with the source level, the fault is the frontend's.
"""

from tiletools.core.simulator.python_text.lanes import Flaw, NoOpinion
from tiletools.core.simulator.python_text.launch import interpret_definition

__all__ = ["Flaw", "NoOpinion", "interpret_definition"]
