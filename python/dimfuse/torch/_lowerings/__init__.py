"""How each ATen op is built out of dimfuse's. Importing this fills the table in `site`."""

from . import (  # noqa: F401
    casts,
    depthwise,
    elementwise,
    folds,
    interpolation,
    layout,
    losses,
    max_pool,
    patches,
    products,
    random,
    reductions,
    scatters,
    windows,
)
