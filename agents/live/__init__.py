"""Running an agent in a service, where rewards come late, out of order or never."""
