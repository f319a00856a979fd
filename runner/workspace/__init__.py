"""Git for a run: the checkout, copies of it, and what goes to origin."""
