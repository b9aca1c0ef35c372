"""The errors that a user can mend."""


class InputError(ValueError):
    """Data, settings or a model folder that cannot be used. The message names the cause."""


class DivergedError(RuntimeError):
    """The training loss stopped being a number."""


class UnknownIdWarning(UserWarning):
    """A request named ids that the model does not know, and was served without them."""
