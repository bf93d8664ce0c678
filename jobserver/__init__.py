"""Keep a whole build inside its CPUs and memory."""
