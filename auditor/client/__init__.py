"""Everything that talks CQL, and the only code that imports the driver."""
