"""The output folder: runs, their manifests and locks, and CURRENT. `store` is the way in."""
