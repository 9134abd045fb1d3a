class Error(RuntimeError):
    """The base of every exception that Tinforge raises."""


class FileError(Error):
    """A file cannot be read or written, or does not hold what it should."""


class ModelError(Error, ValueError):
    """The model is invalid."""


class UnsupportedError(ModelError):
    """The model may be valid, but it uses something that Tinforge cannot compile."""


class InputError(Error, ValueError):
    """An option, or an input's name, type, shape or values, does not suit the model."""


class DeviceError(Error):
    """The device is absent, out of memory, or has failed."""
