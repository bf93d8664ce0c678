"""Runs a command and serves its build: the part that touches processes and descriptors."""
