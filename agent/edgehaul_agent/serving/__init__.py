"""Releases in service: launching, checking, supervising and switching them."""
