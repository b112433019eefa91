"""Small random models, noisy drafters and fitted heads.

`store` runs in the harness. The other modules run in a worker, which mounts this folder under another
name, so their imports of each other are relative.
"""
