"""Does a credible interval for a functional cover the truth?

Names load on first use, so importing the package loads neither JAX nor pandas.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
