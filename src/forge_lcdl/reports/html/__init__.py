"""Write a result as one HTML page: the verdict, where it is weak, those cases, and one case in full."""
