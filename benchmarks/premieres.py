"""A synthetic site with some premieres each day, most of whose views come in their first days."""

import numpy as np
import pandas as pd

FIRST_DAY = pd.Timestamp("2026-03-01")
TOPICS = "space", "cooking", "football", "gardens", "history", "music"


def catalogue_and_log(
    days: int, users: int = 500, premieres: int = 12, half_life: float = 1.0, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The catalogue reaches three days beyond the log. Each user mostly watches one topic."""
    random = np.random.default_rng(seed)
    released = np.repeat(np.arange(-10, days + 3), premieres)
    topics, ids = random.integers(len(TOPICS), size=len(released)), np.arange(len(released))
    catalogue = pd.DataFrame(
        {
            "item": [f"v{item}" for item in ids],
            "title": [f"{TOPICS[topic]} part {item}" for item, topic in enumerate(topics)],
            "author": [f"author {topic}-{random.integers(3)}" for topic in topics],
            "price": random.uniform(1, 20, len(ids)).round(2),
            "released": (FIRST_DAY + pd.to_timedelta(released, "D")).date,
        }
    )
    suits = 1 + 30 * (np.arange(users)[:, None] % len(TOPICS) == topics)
    rows = []
    for day in range(days):
        weights = np.log(suits * 0.5 ** (np.abs(day - released) / half_life))
        weights[:, released > day] = -np.inf
        chosen = (weights + random.gumbel(size=weights.shape)).argmax(axis=1)
        times = FIRST_DAY + pd.to_timedelta(86_400 * day + random.integers(86_400, size=users), "s")
        events = {
            "user": np.arange(users).astype(str),
            "item": catalogue["item"].to_numpy()[chosen],
        }
        rows.append(pd.DataFrame(events | {"time": times}))
    return catalogue, pd.concat(rows, ignore_index=True)
