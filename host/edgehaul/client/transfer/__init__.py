"""Plans and encodes the transfer of files to a device."""
