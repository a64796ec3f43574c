"""What became of a source row: it was used, skipped or rejected."""

USED = "used"
OUTSIDE = "outside_window"
ANONYMOUS = "anonymous"
IGNORED = "ignored"
EARLIER = "earlier"  # before the window, but recent enough to count as seen
UNRATED = "unrated"  # by its stars or its kind, it too counts only as seen
SKIPPED = (OUTSIDE, EARLIER, UNRATED, ANONYMOUS, IGNORED)
SEEN = (USED, EARLIER, UNRATED)

# Any other status is the reason for which the row was rejected, such as these.
UNDECODABLE = "undecodable text"
UNKNOWN_KIND = "unknown event kind"
BROKEN = "wrong number of fields, or broken JSON"
BAD_TIME = "unreadable time"

BLOCKED_ITEM, BLOCKED_USER = 1, 2  # the values of `blocked`; a blocked user's rows have the second
