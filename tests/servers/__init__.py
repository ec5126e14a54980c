"""Real servers for the tests marked `cluster`, each on a free port of the loopback."""
