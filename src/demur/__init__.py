"""Deep ensembles that predict, say how sure they are, and flag unfamiliar inputs."""

import lazy_loader

from demur.version import __version__ as __version__

# __init__.pyi lists the public names. They load on first use, so `--help` need not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
