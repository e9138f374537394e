"""One model learned in parts, in several journal partitions."""
