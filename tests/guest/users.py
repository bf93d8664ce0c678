"""The guest's user who is not root. tools/vm/make-guest adds the account."""

import os

BUILDER = "builder"


def as_builder(*variables):
    """Goes before a command. Of our environment, only PATH is kept."""
    become = ["setpriv", "--reuid", BUILDER, "--regid", BUILDER, "--clear-groups", "--reset-env"]
    return [*become, "env", f"PATH={os.environ['PATH']}", *variables]
