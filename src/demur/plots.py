"""The report's plots, for your own figures."""

from demur.report.plots import calibration as calibration
from demur.report.plots import coverage as coverage
from demur.report.plots import coverage_by as coverage_by
from demur.report.plots import declining as declining
from demur.report.plots import forecasts as forecasts
from demur.report.plots import importance as importance
from demur.report.plots import predictions as predictions
from demur.report.plots import roc as roc
from demur.report.plots import scores as scores
from demur.report.plots import shares as shares
from demur.report.plots import training as training
from demur.report.sheets import contact_sheet as contact_sheet
