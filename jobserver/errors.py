"""Errors that are the user's to fix."""


class JobserverError(Exception):
    """The message names the cause and the fix. The command prints it with no traceback."""

    def __init__(self, message: str, exit_status: int = 2) -> None:
        super().__init__(message)
        self.exit_status = exit_status
