"""Reproduction bundles: writing, reading and replaying them."""
