"""From the bytes of one image file to 8-bit pixels at the stored size."""
