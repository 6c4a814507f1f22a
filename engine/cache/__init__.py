"""Compiled models kept on disk, so that loading one again parses and compiles nothing."""
