class Error(Exception):
    """The base of Reprise's exceptions. Its message names the cause and the fix."""


class InvalidInputError(Error, ValueError):
    """A value out of range, or a damaged file."""


class NotFoundError(Error, FileNotFoundError):
    """No such model, adapter or file."""


class UnsupportedError(Error, NotImplementedError):
    """A model or a feature that Reprise lacks."""


class CapacityError(Error):
    """More than the context or the memory holds."""


class IoError(Error, OSError):
    """A failed read, write or download."""


class InternalError(Error, RuntimeError):
    """A fault of Reprise's, or logits that are not finite."""
