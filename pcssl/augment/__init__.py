"""View policies, the curriculum that chooses between them, and the maker of views."""
