"""What a suite is, and how it is read from files and checked."""
