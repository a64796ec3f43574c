"""Runs the stages in order: `preflight` checks first, `runner` runs, and `resume` retries."""
