"""`tiletools server`: shows and ends the process that keeps TileLang loaded. See docs/server.md."""
