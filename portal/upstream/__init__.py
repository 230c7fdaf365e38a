"""The platform as this portal knows it: its address, whether it is up, and what was learned about it."""
