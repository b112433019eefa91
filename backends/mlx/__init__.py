"""mlx-lm, which speculates on Macs."""
