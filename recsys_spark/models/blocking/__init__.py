"""Block partitioning, shared by ALS and the neighbour models.

`ranges` divides indices into blocks, `partitions` keeps each block in an RDD partition, and
`mapped` shares the blocks' arrays between processes on one machine.
"""
