"""What the API and the workers agree on: records, the format graph, the ledger and the store."""
