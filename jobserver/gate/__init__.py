"""The preloaded library, and how the wrapper talks to it."""
