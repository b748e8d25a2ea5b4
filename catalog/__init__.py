"""What a study folder and a run hold: the format, its checks, the audit and the report."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
