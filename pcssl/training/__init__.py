"""The one training loop, with its optimisers, schedules and callbacks."""
