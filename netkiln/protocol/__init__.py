"""What a client and a server must agree on: names, limits, and how values and errors travel."""
