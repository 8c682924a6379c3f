"""CQL as text: names, types and literals, in both directions."""
