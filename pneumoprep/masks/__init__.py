"""Where masks go: the lung segmenter, the box samplers and mask files."""
