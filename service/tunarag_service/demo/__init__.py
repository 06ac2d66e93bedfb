"""A real pipeline to tune with no key and no download: it answers questions from Python's own help topics."""

from tunarag_service.demo.tunable import demo_tunable

__all__ = ["demo_tunable"]
