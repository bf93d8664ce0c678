"""Read a ninja manifest, and write one that builds the same things in another order."""

from jobserver.manifest.model import Edge, Manifest, Rule
from jobserver.manifest.reader import read_manifest
from jobserver.manifest.writer import write_manifest

__all__ = ["Edge", "Manifest", "Rule", "read_manifest", "write_manifest"]
