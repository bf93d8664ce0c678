"""ninja: its options and manifests, the order of its jobs, and its pools."""

POOL_PREFIX = "jobserver_"  # of each ninja pool that we or our CMake module make
CMAKE_MARKER = "CMakeFiles/jobserver-pools"  # the CMake module writes it in the top build folder

# What an edge does: the values of the scheduler's `Role`.
COMPILE, LIBRARY, PROGRAM, STEP = "compile", "library", "program", "step"
ROLES = (COMPILE, LIBRARY, PROGRAM, STEP)
