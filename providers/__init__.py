"""What differs between forges. `registry` lists them, and `provider` is their interface."""
