"""Results as text for a person, and as JSON where that is not a plain copy."""
