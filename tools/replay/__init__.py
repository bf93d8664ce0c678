"""Recorded compiles, replayed at small scale by stand-in compilers. See docs/performance.md."""
