"""Streams a transcript through an engine's tool and reasoning parsers, with no model and no server."""
