"""Results as files that other programs read. Each is written whole or not at all."""
