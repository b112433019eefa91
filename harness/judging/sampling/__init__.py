"""Whether sampled outputs follow the plain distribution."""
