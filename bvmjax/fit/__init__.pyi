from .densities import density as density
from .files import DataFile as DataFile
from .regressions import RegressionFit as RegressionFit
from .regressions import regression as regression
from .result import ConvergenceWarning as ConvergenceWarning
from .result import Fit as Fit
from .series import autoregression as autoregression
