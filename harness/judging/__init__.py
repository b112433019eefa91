"""What a difference means. Values in, verdict out: no I/O."""
