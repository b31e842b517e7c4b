"""What a trained agent does."""
