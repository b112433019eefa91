"""What to ask: cases, their files, the built-in suites and tiny models."""
