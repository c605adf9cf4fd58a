"""A read-only web dashboard of the fleet."""
