"""A process that audits: its settings, session, cycle, daemon and scheduler."""
