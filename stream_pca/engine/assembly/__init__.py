"""Stages between the journal and scoring: row assembly, and the merge of input partitions."""
