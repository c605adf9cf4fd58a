"""From the file that a user names to a release for one device. Pushing, measuring and publishing start here."""
