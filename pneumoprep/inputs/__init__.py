"""Readers for source files, label tables and metadata tables."""
