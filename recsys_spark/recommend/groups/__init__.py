"""Chooses which member of a group a list holds: the user's next episode, or a variant.

Lists are ranked with one item for each group, as `dataset.groups` describes. `building` prepares a
`choice.MemberChoice` on the driver. In each task it finds every user's `progress` before the
ranking, and their members after it. `of_items` does the same for the lists of items.
"""
