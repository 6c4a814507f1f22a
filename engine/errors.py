"""What the engine raises. Any other exception is a fault of ours."""


class EngineError(Exception):
    """The base of every error that a caller can cause and correct."""


class ModelError(EngineError):
    """The model is not ONNX, is incomplete or breaks the specification."""


class UnsupportedModelError(ModelError):
    """The model may be valid, but uses operators that the engine lacks."""


class NotCachedError(EngineError):
    """The compile cache lacks the model, and the caller has ruled out compiling it."""


class InputError(EngineError, ValueError):
    """The inputs do not fit the model, or made one of its nodes fail."""


class DeviceError(EngineError):
    """The requested device cannot be used."""


class DeviceMemoryError(DeviceError):
    """The device's memory is full. The same call may succeed once other sessions are dropped."""


class DeviceLostError(DeviceError):
    """The device has failed, and nothing in this process can use it again."""


class LimitError(EngineError):
    """A run would pass a limit, which the message names. Trying again will not help."""


class BudgetError(LimitError):
    """Other runs hold the memory that this one needs. It may succeed once they have ended."""


class DeadlineError(EngineError):
    """A run took all the time that it was given, or was sure to."""


class CancelledError(EngineError):
    """`Limits.cancel` stopped a run."""
