"""The loopback server that an unchanged app's SDKs are pointed at."""
