"""Pictures of clouds and of runs."""
