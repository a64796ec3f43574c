"""Generate the demo's synthetic streaming service. No row is real.

It has films and series, some of which premiere or air weekly during the log and after it. Each
profile has a region and favourite genres, and some are children's.
"""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

GENRES = ["Animation", "Animals", "Comedy", "Crime", "Drama", "History", "Science", "Sport"]
FOR_CHILDREN = {"Animation", "Animals"}
FIRST_WORDS = "Amber Broken Distant Golden Hidden Last Little Northern Quiet Restless Silver Wild"
SECOND_WORDS = "Bridge Garden Harbour Island Journey Kingdom Letters Meadow River Signal Summer"
REGIONS = ["north", "south", "west"]
PROFILES, SERIES, FILMS, DAYS = 3000, 90, 300, 28
FIRST_DAY = datetime(2026, 2, 22)
LONG_AGO = -400  # the day of most releases, counted from the first day


class Video(NamedTuple):
    id: str
    season: int | None
    episode: int | None
    seconds: int
    released: int


@dataclass
class Title:
    """A film, which has one video, or a series."""

    name: str
    genre: str
    regions: list[str]
    appeal: float
    videos: list[Video]
    series: str | None = None
    specials: list[Video] = field(default_factory=list)


@dataclass
class Viewing:
    """Where a profile stands in a title."""

    keenness: float
    day: int  # of the last session
    place: int = 0
    seconds: int = 0  # watched of the video at that place


def make_titles(random: np.random.Generator) -> Iterator[Title]:
    names = [f"{a} {b}" for a in FIRST_WORDS.split() for b in SECOND_WORDS.split()]
    names = [f"{name}{ending}" for ending in ("", " Again", " at Night") for name in names]
    for number, name in enumerate(random.permutation(names)[: SERIES + FILMS]):
        genre, appeal = GENRES[number % len(GENRES)], random.lognormal(0, 0.8)
        regions = REGIONS if random.random() < 0.7 else list(random.choice(REGIONS, 2, False))
        start = int(random.integers(DAYS + 7)) if random.random() < 0.2 else LONG_AGO
        if number >= SERIES:
            film = Video(f"f{number:03}", None, None, int(random.integers(80, 140)) * 60, start)
            yield Title(name, genre, regions, appeal, [film])
            continue
        key, seconds = f"s{number:03}", int(random.choice([12, 22, 45])) * 60
        episodes = make_episodes(random, key, seconds, start)
        specials = [Video(f"{key}-special", None, None, seconds, start)] * (number % 9 == 0)
        yield Title(name, genre, regions, 3 * appeal, episodes, key, specials)


def make_episodes(random: np.random.Generator, key: str, seconds: int, start: int) -> list[Video]:
    """A new series airs weekly, and so does the last season of some old ones."""
    seasons, length = 1 if start > LONG_AGO else int(random.integers(1, 3)), random.integers(4, 9)
    airs_from = start if start > LONG_AGO else int(random.integers(-14, DAYS))
    is_airing = start > LONG_AGO or (seasons > 1 and random.random() < 0.6)
    return [
        Video(f"{key}-{season}x{at + 1}", season, at + 1, seconds, day)
        for season in range(1, seasons + 1)
        for at in range(length)
        for day in [airs_from + 7 * at if is_airing and season == seasons else LONG_AGO]
    ]


def may_watch(title: Title, region: str, is_child: bool) -> bool:
    return region in title.regions and (title.genre in FOR_CHILDREN or not is_child)


def market(region: str, is_child: bool) -> str:
    return f"{region}-{'children' if is_child else 'adults'}"


def plays(
    random: np.random.Generator, titles: list[Title], profile: str, eagerness: float
) -> Iterator[tuple[object, ...]]:
    """On an evening, a profile goes on with a title that it likes, or else tries a new one."""
    tastes = np.isin([each.genre for each in titles], random.choice(GENRES, 2, False))
    odds = np.array([each.appeal for each in titles]) * np.where(tastes, 12, 1)
    premieres, begun = np.array([each.videos[0].released for each in titles]), dict[int, Viewing]()
    for day in np.flatnonzero(random.random(DAYS) < eagerness).tolist():
        time = FIRST_DAY + timedelta(day, seconds=int(random.uniform(8, 17) * 3600))
        for _ in range(random.integers(1, 3)):
            number = going_on(random, titles, begun, day)
            if number is None:
                today = odds * (premieres <= day) * (1 + 6 * np.exp(-abs(day - premieres) / 4))
                today[[*begun]] = 0
                if not today.any():
                    break
                number = int(np.cumsum(today).searchsorted(random.random() * today.sum()))
                if random.random() < (0.1 if tastes[number] else 0.4):  # a bounce
                    video = titles[number].videos[0]
                    yield profile, video.id, time, int(random.uniform(0, 0.04) * video.seconds), 0
                    continue
                begun[number] = Viewing(random.beta(4, 2 if tastes[number] else 5), day)
            for video, seconds, is_liked in session(random, titles[number], begun[number], day):
                yield profile, video.id, time, seconds, int(is_liked)
                time += timedelta(seconds=seconds)


def going_on(
    random: np.random.Generator, titles: list[Title], begun: dict[int, Viewing], day: int
) -> int | None:
    """Interest fades with the days since the last session, or since a new episode."""
    for number, own in sorted(begun.items(), key=lambda each: -each[1].keenness):
        coming = titles[number].videos[own.place : own.place + 1]
        if coming and coming[0].released <= day:
            idle = day - max(own.day, coming[0].released)
            if random.random() < own.keenness**2 * 0.8**idle:
                return number
    return None


def session(
    random: np.random.Generator, title: Title, own: Viewing, day: int
) -> Iterator[tuple[Video, int, bool]]:
    own.day = day
    for video in title.videos[own.place : own.place + int(random.integers(1, 3))]:
        if video.released > day:
            return
        left, finishes = video.seconds - own.seconds, random.random() < 0.4 + 0.6 * own.keenness
        seconds = int(left * (random.uniform(0.95, 1) if finishes else random.uniform(0.15, 0.6)))
        yield video, seconds, finishes and random.random() < 0.2 * own.keenness
        own.seconds += seconds
        if own.seconds < 0.9 * video.seconds:
            return
        own.place, own.seconds = own.place + 1, 0


def catalogue(titles: list[Title]) -> Iterator[tuple[object, ...]]:
    for title in titles:
        for video in (*title.videos, *title.specials):
            part = f" S{video.season} E{video.episode}" if video.episode else ""
            name = title.name + (part or " Special" * bool(title.series))
            day = (FIRST_DAY + timedelta(video.released)).date()
            yield video.id, name, title.genre, title.series, *video[1:4], day


def write(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


def main(folder: Path, profiles: int = PROFILES, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    titles, log, homes = list(make_titles(random)), [], []
    markets = [(region, is_child) for region in REGIONS for is_child in (False, True)]
    on_offer = {each: [t for t in titles if may_watch(t, *each)] for each in markets}
    for number in range(1, profiles + 1):
        profile, home = f"synthetic-{number:04}", (REGIONS[number % 3], number % 7 == 0)
        homes.append((profile, market(*home)))
        log += plays(random, on_offer[home], profile, 0.6 if number == 1 else random.beta(2, 5))
    rights = (
        (market(*each), video.id)
        for each, own in on_offer.items()
        for title in own
        for video in (*title.videos, *title.specials)
    )
    columns = ["video", "title", "genre", "series", "season", "episode", "seconds", "premiere"]
    write(folder / "synthetic_plays.csv", ["profile", "video", "time", "play_time", "liked"], log)
    write(folder / "synthetic_catalogue.csv", columns, catalogue(titles))
    write(folder / "synthetic_profiles.csv", ["profile", "market"], homes)
    write(folder / "synthetic_rights.csv", ["market", "video"], rights)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "data/demo"), *map(int, sys.argv[2:]))
