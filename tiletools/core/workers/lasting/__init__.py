"""The fork server that outlives its command. Each command gets a branch of it, which ends with the command.

- `rendezvous` is the private folder in which servers are found.
- `suitability` says which server suits a command, and when one is stale.
- `joining` is the command's side, and `daemon` the server's.
"""
