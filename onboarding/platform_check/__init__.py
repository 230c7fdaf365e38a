"""Tries, on a test tenant, what the vendor's documentation leaves open."""
