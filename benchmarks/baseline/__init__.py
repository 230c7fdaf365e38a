"""A portal built the plain way, to measure the product against. It has no recovery, secrets or audit to pay for."""
