"""How each ATen op is built out of dimfuse's. Importing this fills the table in `site`."""

from . import (
    casts,
    elementwise,
    interpolation,
    layout,
    losses,
    max_pool,
    products,
    random,
    reductions,
    scatters,
    windows,
)  # noqa: F401
