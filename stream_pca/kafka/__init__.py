"""The Faust app, transactions, topics and the local broker."""
