"""Features by name: what a source calls them, and how they meet a model's."""
