"""Drives the engines through a run and gathers the evidence."""
