"""CT scans to slices: `series` finds the scans, `patients` says whose they are, and `windowing` draws them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
