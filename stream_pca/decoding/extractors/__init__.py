"""The rules that select the values of a record."""
