"""What an agent looks at: sensitivity and attention."""
