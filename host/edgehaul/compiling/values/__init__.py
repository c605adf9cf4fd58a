"""What every rewrite asks about a model's values: free names, constant contents, types and shapes."""
