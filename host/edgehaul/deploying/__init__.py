"""Deploying: from the file that a user names to a release that serves."""
