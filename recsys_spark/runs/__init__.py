"""Run folders, their manifests and the live pointer: all that touches Hadoop's FileSystem."""
