"""Names that the gate needs for a program that cannot load it: a static one, or one in Go.

Such a program is left alone, unless its command names a build tool, a compiler or one of these.
"""

# They pass their environment on to a build.
LAUNCHERS = (
    *("sh", "bash", "dash", "ash", "cmake", "meson", "go", "zig", "buck2", "bazelisk", "plz"),
    *("task", "just", "mage", "mise", "uv", "uvx", "pixi", "micromamba", "rattler-build", "pip"),
)
# They lead straight to a phase. A static program that is to run one gets the audit library too.
DRIVERS = (
    *("cc", "c++", "gcc", "g++", "gfortran", "nvcc", "fatbinary", "hipcc"),
    *("sccache", "ccache", "distcc"),
)
