"""Advice: the tables and commands that fix a finding."""
