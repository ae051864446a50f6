"""Criteria and rules as constraints, rates from tables of counts, and their intervals and tests."""
