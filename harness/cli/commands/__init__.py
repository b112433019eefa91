"""One module for each command, named after it.

`--help` imports them all, so each imports what it needs only when it runs.
"""
