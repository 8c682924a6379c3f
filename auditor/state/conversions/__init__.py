"""Conversions between runtime classes and stored models: `dump_*` to a model, and `load_*` from one.

String keys are names in the file. Attributes and keyword arguments are runtime names, and can be renamed.
"""
