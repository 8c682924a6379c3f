"""The report model, finding history, table trends, and the difference between two reports."""
