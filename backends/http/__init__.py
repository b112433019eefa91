"""What the backends that talk to servers share. `transport`, `launching` and `tokens` import httpx."""
