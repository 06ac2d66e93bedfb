"""Find the best settings for a RAG pipeline in few calls."""

import lazy_loader

__version__ = "0.4.0"

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["__version__"]
