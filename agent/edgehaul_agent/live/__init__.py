"""Judging releases by live traffic: rehearsal, shadow, probation, input drift and capture."""
