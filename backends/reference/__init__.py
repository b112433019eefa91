"""Our own speculative decoder, and the faults that can be planted in it."""
