"""The sweep folder, which is the truth about a sweep."""
