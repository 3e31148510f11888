"""What model providers say on the wire: their answers, errors, token counts and prices."""
