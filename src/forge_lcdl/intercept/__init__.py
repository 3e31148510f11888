"""Seeing an app's model calls.

`hooks/` makes the app's HTTP library send each of them to a server on loopback. `server.py` finds the case that the
call belongs to and asks through that case's context, and `relay.py` writes the response back to the app.
"""
