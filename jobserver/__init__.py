"""Keep a whole build inside its CPUs and memory.

Each name is imported on first use, so importing this package costs next to nothing.
"""

# Type checkers take any TYPE_CHECKING for true, and importing `typing` takes milliseconds.
TYPE_CHECKING = False

__all__ = ["Executor", "JobserverError", "available_memory", "cpu_count", "protect", "token"]

_MODULES = {
    "Executor": "jobserver.api.executor",
    "JobserverError": "jobserver.errors",
    "available_memory": "jobserver.api.resources",
    "cpu_count": "jobserver.api.resources",
    "protect": "jobserver.api.setup_hook",
    "token": "jobserver.api.tokens",
}

if TYPE_CHECKING:
    from jobserver.api.executor import Executor
    from jobserver.api.resources import available_memory, cpu_count
    from jobserver.api.setup_hook import protect
    from jobserver.api.tokens import token
    from jobserver.errors import JobserverError
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        value = globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
