"""Off-policy evaluation on logged decisions, and labelled tables as bandit problems."""
