"""How far each part of an output may be from its reference, and whether the samples put every output to the test.

docs/check.md gives these rules in words, and `make bench PARTS=check` measures what they catch and what they refuse.
"""
