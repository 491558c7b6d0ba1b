"""Distributions of a scalar response. `protocol` says what Newton's method needs of one."""

from xfda.numerics.families.binomial import Binomial
from xfda.numerics.families.gamma import Gamma
from xfda.numerics.families.gaussian import Gaussian
from xfda.numerics.families.poisson import Poisson
from xfda.numerics.families.quantile import Quantile

FAMILIES = {each.name: each for each in (Gaussian(), Binomial(), Poisson(), Gamma(), Quantile())}
