"""Assigns users to groups by a salted hash. Other systems compute it too, so it must not change."""

from pyspark.sql import Column
from pyspark.sql import functions as F


def in_treatment(user: Column, salt: str, share: float) -> Column:
    digest = F.sha2(F.concat(F.lit(f"{salt}:"), user), 256)
    return F.conv(F.substring(digest, 1, 8), 16, 10).cast("long") < share * 2**32
