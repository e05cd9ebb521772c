"""Small, confidential and private federated-learning updates."""

import lazy_loader

# The names in __init__.pyi load on first use, so that a process pays only for the codec that it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# These need an extra, which `import *` must not.
__all__ = sorted({*__all__} - {"flower", "Model", "Run", "Study", "StudyResults", "load_model", "train"})
