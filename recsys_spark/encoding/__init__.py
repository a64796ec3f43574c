"""From ratings with text ids to histories of dense indices, and back to ids."""
