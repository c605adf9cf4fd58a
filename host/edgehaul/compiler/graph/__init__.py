"""The model being rewritten, and the helpers that all rewrites share: nodes, names, constants and shapes."""
