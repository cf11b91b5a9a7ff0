"""Whole slides to tiles: `slides` finds them, a locator places the tiles, and `slide_pass` reads them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
