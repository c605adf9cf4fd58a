"""From the file that a user names to a release for one device. Pushing, tuning and publishing start here."""
