"""Every error derives from `Error` and from the built-in that a caller would catch."""


class Error(Exception):
    """Base of every error that gpuaug raises."""


class ArgumentError(Error, ValueError):
    """An argument is outside what a transform, loader or dataset accepts."""


class InputError(Error, ValueError, TypeError):
    """An image or target has a type, shape or value that cannot be augmented correctly."""


class ImageError(Error, OSError, ValueError):
    """An image file is missing, corrupt, over a limit, or does not fit its labels.

    Attributes:
        source: The file's path, or a description of the bytes.
        reason: What is wrong with it.
    """

    def __init__(self, source: str, reason: str | None = None) -> None:
        # torch re-raises a worker's error by calling its class with one message.
        super().__init__(source if reason is None else f"{source}: {reason}")
        self.source = source
        self.reason = source if reason is None else reason


class DatasetError(Error, ValueError):
    """A dataset's layout or labels cannot be read without guessing."""


class DatasetNotFoundError(DatasetError, FileNotFoundError):
    """A dataset's folder, or a file that it needs, does not exist."""


class UnavailableError(Error, RuntimeError):
    """The requested device, decoder, backend or acceleration cannot be had here."""


class StateError(Error, ValueError):
    """A saved loader state does not belong to this loader."""


class GpuaugWarning(UserWarning):
    """Category of every warning that gpuaug gives."""


def without_traceback(error: ImageError) -> ImageError:
    """For an error that is kept: its traceback would keep a whole batch alive."""
    return ImageError(error.source, error.reason)
