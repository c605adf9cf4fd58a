"""Makes a release's recipe from the user's options and from what the model's files state."""
