"""Error bounds for each slice of an output, and whether the samples exercise every output.

docs/check.md describes these rules, and `make bench PARTS=check` measures what they catch and what they refuse.
"""
