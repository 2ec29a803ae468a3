"""The errors that a user can cause. Each message is one line that names the cause."""


class EvsrError(Exception):
    """Base of every error that the command line prints in a line and the node reports."""


class InputError(EvsrError):
    """A recording, packet, image or data set cannot be used."""


class OutputError(EvsrError):
    """A result cannot be written."""


class SettingsError(EvsrError):
    """A setting, configuration or calibration is not valid."""


class ModelError(EvsrError):
    """A model, checkpoint or device cannot do what was asked."""
