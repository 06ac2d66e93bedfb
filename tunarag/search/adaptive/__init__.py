"""A search that decides which candidate runs next, and on which examples."""

from tunarag.search.adaptive.strategy import AdaptiveSearch

__all__ = ["AdaptiveSearch"]
