"""`specparity parsers`: whether an engine's parsers give the same reply when a step has several tokens."""
