"""Pure statistics: no function here reads a file or formats text."""
