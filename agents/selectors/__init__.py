"""Selection algorithms, one a file. They know sub-agents only through the agent protocol."""
