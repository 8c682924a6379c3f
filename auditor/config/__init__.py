"""Settings sections and the types of their values."""
