"""One run while it is in memory: its scopes, its calls, and what stands in their way."""
