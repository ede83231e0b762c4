"""What is predicted: a target's coding, and its conformity. Novelty detection has neither."""

from typing import NamedTuple

from demur.tasks.bias import Corrector, LogitOffsets, ShiftAndSlope, ShiftsAndSlopes
from demur.tasks.classes import Classes
from demur.tasks.conformity import Conformity
from demur.tasks.intervals import Intervals
from demur.tasks.joint_intervals import JointIntervals
from demur.tasks.label_sets import LabelSets
from demur.tasks.quantities import Quantities
from demur.tasks.quantity import Quantity
from demur.tasks.target import CLASSIFICATION, MULTI_TARGET, REGRESSION, Target


class Task(NamedTuple):
    """The parts that one kind of target needs."""

    target: type[Target]
    conformity: type[Conformity]
    corrector: Corrector


TASKS = {
    CLASSIFICATION: Task(Classes, LabelSets, LogitOffsets()),
    REGRESSION: Task(Quantity, Intervals, ShiftAndSlope()),
    MULTI_TARGET: Task(Quantities, JointIntervals, ShiftsAndSlopes()),
}
