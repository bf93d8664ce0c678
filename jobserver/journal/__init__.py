"""Every event of a run, written as it happens. Displays and reports are made from it."""
