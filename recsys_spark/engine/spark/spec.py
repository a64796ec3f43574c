"""What a job asks of its Spark session. It imports no Spark, so a config can hold it."""

from typing import NamedTuple


class SessionSpec(NamedTuple):
    settings: dict[str, str]  # the config's `spark` section
    source_path: str | None = None  # a local source's size tunes a local session
    uses_catalog: bool = False
    trains_in_jvm: bool = False
    output_path: str | None = None  # on Spark Connect, the scratch files are in it
