"""The checks, one package for each subject, and their registry."""
