"""The durable record of a live service: its decisions, rewards and checkpoints."""
