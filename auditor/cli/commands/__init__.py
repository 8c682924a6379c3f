"""What each command beside `audit` and `serve` finds out, and how it prints it."""
