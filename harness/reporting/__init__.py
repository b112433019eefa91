"""Reports: their values, their JSON and their text."""
