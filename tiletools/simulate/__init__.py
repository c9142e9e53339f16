"""Runs a script's kernels on the CPU, with real values, and finds their author's mistakes."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.simulate.command import add_budget as add_budget
    from tiletools.simulate.notebook import Simulator, simulating
    from tiletools.simulate.render import finding_lines as finding_lines
    from tiletools.simulate.render import show_finding as show_finding
    from tiletools.simulate.render import simulation_html as simulation_html
    from tiletools.simulate.script_simulation import SimulatedScript as SimulatedScript
    from tiletools.simulate.script_simulation import explains as explains
    from tiletools.simulate.script_simulation import run_simulated as run_simulated
    from tiletools.simulate.script_simulation import seed_inputs as seed_inputs

__all__ = ["Simulator", "simulating"]

__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(__all__, "notebook"),
        # These are for the other tools, and may change.
        **dict.fromkeys(("SimulatedScript", "run_simulated"), "script_simulation"),
        **dict.fromkeys(("explains", "seed_inputs"), "script_simulation"),
        "add_budget": "command",
        **dict.fromkeys(("finding_lines", "show_finding", "simulation_html"), "render"),
    },
)
