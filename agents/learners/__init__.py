"""Sub-agents: the candidates that a selector chooses among."""
