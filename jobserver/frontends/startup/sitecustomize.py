"""Waits, out of sight, for this Python to load distutils' compiler.

The gate puts this folder first in the PYTHONPATH of that one process, and we take it out again.
Any Python may load this file, even 2.7, so it has no new syntax.
"""

import os
import sys

folder = os.path.dirname(__file__)
cap = os.environ.get("JOBSERVER_CAP", "")
modules = sys.modules
awaited = [  # in the standard library and in each age of setuptools
    package + module
    for package in ("distutils.", "setuptools._distutils.")
    for module in ("ccompiler", "compilers.C.base", "command.build_ext")
]


def on_event(event, arguments):  # type: (str, object) -> None
    for name in awaited:
        spec = getattr(modules.get(name), "__spec__", None)
        # While we load, our folder is in the path, and our own imports raise events too.
        if spec and not getattr(spec, "_initializing", False) and folder not in sys.path:
            awaited.remove(name)
            writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
            sys.path.insert(0, folder)
            try:
                __import__("jobserver_compiles").hook(modules[name], int(cap))
            except Exception:
                pass  # a project's own queue.py, say, may hide a module that we need
            finally:
                sys.path.remove(folder)
                sys.dont_write_bytecode = writes_none


is_wanted = cap.isdecimal() and (int(cap) > 1 or os.environ.get("JOBSERVER_SHARD"))
# Unlike an import hook, an audit hook is in no list that the program could look at.
if hasattr(sys, "addaudithook") and is_wanted:
    sys.addaudithook(on_event)

first, separator, rest = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
if first == folder and separator:
    os.environ["PYTHONPATH"] = rest
elif first == folder:
    del os.environ["PYTHONPATH"]
if folder in sys.path:
    at = sys.path.index(folder)
    del sys.path[at]
    # An empty PYTHONPATH names no folder, but the empty end of "ours:" named the current one.
    if separator and not rest and sys.path[at : at + 1] == [os.getcwd()]:
        sys.path_importer_cache.pop(sys.path.pop(at), None)
sys.path_importer_cache.pop(folder, None)

# Run the sitecustomize that this one hid: pip isolates a build with it. If there is none, `site`
# ignores the ImportError, as it would have without us.
this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to
__import__("sitecustomize")
