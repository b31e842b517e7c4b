"""A demonstration, its file, and the ways to record one: from a map, an import or a person."""
