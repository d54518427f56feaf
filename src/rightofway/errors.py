"""The exceptions that the command line shows as one message, with no traceback."""


class RightOfWayError(Exception):
    """Base class of the expected failures. The message is shown to the user unchanged."""


class InputError(RightOfWayError, ValueError):
    """A file, setting or argument is invalid. The message names it and the cause."""


class SimulatorError(RightOfWayError, RuntimeError):
    """SUMO or CARLA crashed, timed out or could not be loaded."""


class WorkerError(RightOfWayError, RuntimeError):
    """A worker process or a Ray node exited before it returned a result."""


class DivergedError(RightOfWayError, ArithmeticError):
    """A training loss or a policy's output is NaN or infinite."""
