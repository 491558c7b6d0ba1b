"""A term from outside the package, added as the architecture page shows."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest

from tests.factories import assert_same
from tests.manual import BLOCK, ROOT
from tests.terms.regressions import THREE, reopened, stacked
from xfda.terms import Declaration, ScalarTerm, TensorPrior, saved

three = pytest.mark.parametrize("model", THREE.values(), ids=THREE)


@pytest.fixture(scope="module")
def hinge():
    namespace = {}
    (block,) = BLOCK.finditer((ROOT / "docs" / "architecture.md").read_text("utf-8"))
    exec(block["code"], namespace)
    return namespace["Hinge"]


@pytest.fixture(scope="module")
def data():
    return stacked("lat", 2)


@three
def test_the_manuals_term_equals_its_columns(model, hinge, data, tmp_path):
    fit = reopened(model(data.chunk(sample=50), hinge("v", 0.3)), tmp_path)
    distance = data.v - data.v.quantile(0.3, "sample").drop_vars("quantile")
    columns = data.assign(below=distance.clip(max=0), above=distance.clip(min=0))
    plain = model(columns, "below", "above")
    assert_same(fit.fda.predict_interval(data).upper, plain.fda.predict_interval(columns).upper)
    rise = fit.fda.effect("v", values=[1, 2]).effect.diff("value").squeeze("value")
    assert_same(rise, plain.get("coef_debiased", plain.coef).sel(term="above"))
    assert "v: any effect" in repr(fit.fda.summary())
    assert fit.fda.cross_validate(data, folds=2).rmse.notnull().all()
    assert "group" in model(data, hinge("v", by="group")).fda.effect("v", values=0).dims
    with pytest.raises(ValueError, match="Give values="):
        fit.fda.effect("v")


@saved("test_powers_term")
@dataclass(frozen=True, kw_only=True)
class PowersTerm(ScalarTerm):
    named: bool

    size = 3

    @property
    def labels(self):
        return ("v1", "v2", "v3") if self.named else ()

    @property
    def prior(self):
        return () if self.named else (TensorPrior.of(np.eye(3)[None]),)

    def features(self, values, state):
        return (2 * values[0][..., None] - 1) ** np.arange(1, 4)


@saved("test_powers")
@dataclass(frozen=True, eq=False)
class Powers(Declaration):
    named: bool

    def term(self, variables, context):
        return PowersTerm(name=context.name, inputs=(variables[0].name,), named=self.named)


@three
def test_a_term_may_have_labels_or_a_prior(model, data):
    named, tuned = model(data, Powers("v", True)), model(data, Powers("v", False))
    assert named.term.values[-3:].tolist() == ["v1", "v2", "v3"]
    assert_same(tuned.fda.predict(data), named.fda.predict(data), 0.1)
    assert (tuned.p_effect.sel(curve_term="v") < 1e-4).all()


def test_an_unknown_kind_asks_for_its_module(hinge, data, monkeypatch):
    fit = THREE["plfm"](data, hinge("v"))
    monkeypatch.delitem(sys.modules[saved.__module__]._CLASSES, "hinge_term")
    with pytest.raises(ValueError, match=r"'hinge_term'.*Import the module"):
        fit.fda.predict(data)


def test_classes_that_could_not_be_read_back_are_refused():
    @dataclass
    class Clashing:
        kind: str

    with pytest.raises(ValueError, match=r"field name 'kind'.*Rename"):
        saved("clashing")(Clashing)
    with pytest.raises(ValueError, match="'array'"):
        saved("array")(Powers)
    with pytest.raises(ValueError, match="belongs to Smooth"):
        saved("smooth")(Powers)
