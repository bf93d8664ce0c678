"""Describes a recorded run, and predicts it on other machines."""
