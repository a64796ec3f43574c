"""What the blocked models share: ranges of indices, an RDD partition for each, mapped arrays."""
