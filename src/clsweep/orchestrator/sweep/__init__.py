"""A sweep file becomes a validated list of trials."""
