"""What pytest loads in every run. Without `--tiletools` it imports nothing and does nothing."""

from __future__ import annotations

_INNER = "tiletools.core.capture.pytest_plugin"  # pytest has it where a command or this plugin has started pytest

TYPE_CHECKING = False
if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tiletools", "TileLang kernels with no GPU").addoption
    text = "simulate: run the kernels on the CPU; compile: only build them, and check their launches' arguments"
    add("--tiletools", choices=("simulate", "compile", "off"), default="off", help=text)
    text = "run each test for each of these, as in sm_90a,sm_100a (default: this GPU's, else sm_80)"
    add("--tiletools-arch", metavar="ARCHS", action="append", default=[], help=text)
    text = "billions of steps for a simulated launch, about a second each; 0 for all (default: 10)"
    add("--tiletools-budget", metavar="N", type=float, default=10.0, help=text)
    text = "a test has hung if it goes on for longer with no new kernel (default: 600)"
    add("--tiletools-timeout", metavar="SECONDS", type=float, default=600.0, help=text)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This comes before pytest's own, which imports `conftest.py`."""
    if early_config.known_args_namespace.tiletools != "off" and not early_config.pluginmanager.has_plugin(_INNER):
        from tiletools.suites.relay import Relay

        early_config.pluginmanager.register(Relay(early_config), "tiletools-relay")
