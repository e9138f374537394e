"""The models of one journal partition, and the commands that change them."""
