"""All that touches pytest-xdist or execnet."""
