"""What a result and its preview look like on disk."""
