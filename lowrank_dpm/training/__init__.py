"""Learning models: by a latent SVM, or from a few examples."""

import lazy_loader

# Loading all that the SVM needs would take as long as learning from examples does.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
