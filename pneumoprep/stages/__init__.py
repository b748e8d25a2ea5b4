"""The stages of a build. Each returns a value."""
