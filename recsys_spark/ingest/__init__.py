"""From a behaviour table to one rating per user and item. `stage` shows the flow."""
