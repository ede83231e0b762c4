"""The experiments by name. The command line's help reads this, so it imports no torch."""

import importlib
from typing import Any

from demur.settings import check_choice

SCALES = ("paper", "laptop", "smoke")

EXPERIMENTS = {
    "energies": ("energies", "EVS against EPDS as the energy (figure 3.1)"),
    "regression-1d": ("regression_1d", "Disagreement around two clusters (figure 4.1)"),
    "classification-2d": ("classification_2d", "Moons and blobs (figure 4.2, table 4.1)"),
    "fashion-mnist": ("fashion_mnist", "Images (tables 4.2, 4.3, A.1-A.3; figures 4.3, 4.4)"),
    "fashion-curves": ("fashion_curves", "The same at full size, as curves over the steps"),
    "fashion-ebde": ("fashion_ebde", "demur's ebde on the thesis's MLPs, and its ablation"),
    "uci": ("uci", "Six regression tables (tables 4.4, 4.5, A.4, A.5)"),
    "uci-readings": ("uci_readings", 'Other readings of "100 epochs" and of the MSE'),
    "trade-off": ("trade_off", "Likelihood against detection (figure 4.5)"),
    "cifar-100": ("yashima", "Yashima et al.: the table, ensemble sizes and Grad-CAM"),
}
"""name -> (module, summary). The module's `SCALES` maps each scale to an `Experiment`."""


def find_experiment(name: str, scale: str) -> Any:
    check_choice("The experiment", name, EXPERIMENTS)
    check_choice("The scale", scale, SCALES)
    return importlib.import_module(f"demur.reproduce.{EXPERIMENTS[name][0]}").SCALES[scale]
