"""What the commands call: each workflow joins data, networks, training and files."""
