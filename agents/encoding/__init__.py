"""Encoding raw requests and named actions as the arrays and indices that agents use."""
