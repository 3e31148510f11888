"""One module for each API that the server speaks. Each offers what `common.Api` describes."""
