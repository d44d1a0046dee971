from ._grid import GPUSVCCV, GPUSVRCV
from ._plots import create_figure, draw_grid, save_figure
from ._swarm_search import SWARM_OPTIMIZERS, SwarmSearchCV

__all__ = [
    "GPUSVCCV",
    "GPUSVRCV",
    "SWARM_OPTIMIZERS",
    "SwarmSearchCV",
    "create_figure",
    "draw_grid",
    "save_figure",
]
