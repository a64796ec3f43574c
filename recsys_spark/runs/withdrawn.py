"""Reads and writes withdrawn.json: the user and item ids that `withdraw` has blocked."""

from pydantic import BaseModel, ValidationError

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, Damaged

_FILE = "withdrawn.json"
MOST_IDS = 2000  # even the longest ids then stay within the limit of `Location.read_text`


class Withdrawn(BaseModel):
    users: set[str] = set()
    items: set[str] = set()

    @classmethod
    def read(cls, output: Location) -> "Withdrawn":
        text = (output / _FILE).text_if_any()
        try:
            return cls() if text is None else cls.model_validate_json(text)
        except ValidationError:
            raise Damaged(
                f"{(output / _FILE).shown} is damaged. Delete it, and `withdraw` its ids again."
            ) from None

    def save(self, output: Location) -> None:
        if len(self.users) + len(self.items) > MOST_IDS:
            raise ConfigError(
                f"At most {MOST_IDS:,} ids can be withdrawn by name. List them in "
                "filters.blocked_users or blocked_items, and use `withdraw` without ids."
            )
        (output / _FILE).write_text(self.model_dump_json(indent=2) + "\n")

    def __or__(self, other: "Withdrawn") -> "Withdrawn":
        return Withdrawn(users=self.users | other.users, items=self.items | other.items)

    @classmethod
    def allow_again(cls, output: Location, ids: "Withdrawn") -> None:
        stored = cls.read(output)
        if ids == cls() or stored | ids != stored:
            raise ConfigError(f"--undo takes ids that are in {(output / _FILE).shown}. Check them.")
        cls(users=stored.users - ids.users, items=stored.items - ids.items).save(output)
