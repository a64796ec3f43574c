"""Generate the demo's synthetic video log, catalogue and spam list. No row is real."""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

TOPICS = [
    "Baking", "Birdwatching", "Chess", "Climbing", "Cycling", "Drawing",
    "Football", "Gardening", "Guitar", "Pottery", "Sailing", "Woodwork",
]  # fmt: skip
SERIES = ["basics", "mistakes", "in a minute", "live", "Q&A"]
USERS, BOTS, VIDEOS, SPAM, DAYS = 3000, 3, 1200, 5, 21
NEXT_IN_TOPIC = 0.2
FIRST_DAY = datetime(2026, 3, 1)
COLUMNS = [
    "imei", "content_id", "event_time", "play_time", "finish_play_cnt", "praise_cnt", "share_cnt",
]  # fmt: skip


def catalogue() -> Iterator[tuple[str, str]]:
    for video in range(VIDEOS):
        number, topic = divmod(video, len(TOPICS))
        yield f"v{video:04}", f"{TOPICS[topic]} {SERIES[number % len(SERIES)]} {number + 1}"


def events(random: np.random.Generator) -> Iterator[tuple[object, ...]]:
    """Each user likes two topics, and watches those longer. Bots skim anything, all in a day.

    Each video is in fashion for a few days, and users often watch the next one in its topic.
    """
    appeal, peaks = random.lognormal(0, 1, VIDEOS), random.uniform(0, DAYS, VIDEOS)
    by_day = appeal * (0.1 + np.exp(-(((np.arange(DAYS)[:, None] - peaks) / 3) ** 2)))
    for user in range(1, USERS + BOTS + 1):
        bot = user > USERS
        liked = np.isin(np.arange(VIDEOS) % len(TOPICS), random.choice(len(TOPICS), 2, False))
        odds = np.cumsum(np.ones_like(by_day) if bot else by_day * np.where(liked, 30, 1), axis=1)
        views = 500 if bot else 40 if user == 1 else int(random.lognormal(3, 0.9)) + 1
        video = None
        for moment in np.sort(random.uniform(DAYS - 1 if bot else 0, DAYS, views)):
            if video is not None and not bot and random.random() < NEXT_IN_TOPIC:
                video = (video + len(TOPICS)) % VIDEOS
            else:
                today = odds[int(moment)]
                video = int(today.searchsorted(random.random() * today[-1]))
            time = FIRST_DAY + timedelta(seconds=int(moment * 86_400))
            seconds = int(random.exponential(120 if liked[video] and not bot else 10))
            finished = seconds > 100
            praised, shared = (finished and random.random() < odd for odd in (0.3, 0.08))
            flags = map(int, (finished, praised, shared))
            yield f"synthetic-{user:04}", f"v{video:04}", time, seconds, *flags


def write(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "synthetic_video_log.csv", COLUMNS, events(np.random.default_rng(0)))
    write(folder / "synthetic_catalogue.csv", ["content_id", "title"], catalogue())
    write(folder / "synthetic_spam.csv", ["content_id"], ([f"v{n:04}"] for n in range(SPAM)))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "data/demo"))
