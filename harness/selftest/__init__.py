"""Plants faults in the reference decoder, and measures what the judge makes of them."""
