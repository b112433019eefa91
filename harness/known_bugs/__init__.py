"""The engines' confirmed bugs: the list, and how a failure is recognised as one of them."""
