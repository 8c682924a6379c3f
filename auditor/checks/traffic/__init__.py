"""Which keys the application reads and writes most."""
