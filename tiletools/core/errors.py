"""The exceptions of tiletools itself. A `ToolError` is shown as one message, never as a traceback."""


class ToolError(Exception):
    """The job could not be done. A command exits with status 1."""


class UsageError(ToolError):
    """The command was called wrongly. A command exits with status 2."""


class NoKernels(ToolError):
    """The script has no kernel, or none of the name that was asked for."""


class ClusterLost(ToolError):
    """The machines that run jobs are gone, which says nothing about the job."""


class Abort(BaseException):
    """Ends the script from inside a visit, past its handlers. `__cause__` is raised to the tool, if there is one."""
