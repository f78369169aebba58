"""Scripts written for XGBoost give the same results after only their imports are changed."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuhist_dist as gh
from tests.training.tasks import regression, run_script

xgb = pytest.importorskip("xgboost")


@pytest.mark.parametrize("script", ["native", "scikit_learn"])
def test_a_script_gives_the_same_results(script, tmp_path):
    with xgb.config_context(verbosity=1):  # any earlier training leaves its own behind in XGBoost
        theirs, ours = (run_script(script, each.__name__, folder=tmp_path) for each in (xgb, gh))
    for name, expected in theirs.items():
        assert np.shape(ours[name]) == np.shape(expected), name
        np.testing.assert_allclose(ours[name], expected, atol=2e-4, err_msg=name)


def gaps(theirs, ours):
    """The arguments of theirs that cannot be given to ours in the same way."""
    # XGBoost wraps many functions so that they take keyword arguments by position too.
    wrapper = theirs.__init__ if inspect.isclass(theirs) else theirs
    lenient = hasattr(wrapper, "__wrapped__") and not hasattr(theirs, "get_booster")
    ours = list(inspect.signature(ours).parameters.values())
    for place, wanted in enumerate(inspect.signature(theirs).parameters.values()):
        if wanted.kind == wanted.KEYWORD_ONLY and lenient:
            wanted = wanted.replace(kind=wanted.POSITIONAL_OR_KEYWORD)
        if wanted.kind == wanted.KEYWORD_ONLY:
            found = wanted.name in [each.name for each in ours]
        else:
            found = [(each.name, each.kind) for each in ours[place : place + 1]]
            found = (
                wanted.kind > wanted.POSITIONAL_OR_KEYWORD or (wanted.name, wanted.kind) in found
            )
        if not found:
            yield wanted.name


def test_whatever_xgboost_has_is_here_or_in_the_migration_page():
    import xgboost.dask

    missing, compared = set(), 0
    for theirs, ours in (
        (xgb, gh),
        (xgboost.dask, gh.dask),
        (xgb.callback, gh.callback),
        (xgb.interpret, gh.interpret),
    ):
        pairs = [(name, theirs, ours) for name in theirs.__all__]
        for name, their_owner, our_owner in pairs:
            if not hasattr(our_owner, name):
                missing.add(name)
                continue
            a, b = getattr(their_owner, name), getattr(our_owner, name)
            if inspect.isfunction(a) or (inspect.isclass(a) and name != "TrainingCallback"):
                missing.update(gaps(a, b))
                compared += 1
            if inspect.isclass(a):
                pairs += [(member, a, b) for member in dir(a) if not member.startswith("_")]
    assert compared > 200
    page = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text()
    assert {name for name in missing if not re.search(rf"`(\w+\.)?{name}`", page)} == set()


def test_arguments_by_position_as_in_xgboosts_introduction(capsys):
    rows = gh.DMatrix(*regression())
    booster = gh.train({"max_depth": 2}, rows, 2, [(rows, "train")])
    assert "[1]\ttrain-rmse:" in capsys.readouterr().out
    for function in (gh.train, gh.cv, gh.DMatrix, gh.QuantileDMatrix, booster.predict):
        theirs = getattr(xgb.Booster() if inspect.ismethod(function) else xgb, function.__name__)
        assert list(gaps(theirs, function)) == []


def test_importing_the_package_loads_nothing_heavy():
    heavy = "{'cupy', 'numba', 'dask', 'sklearn', 'pandas', 'xgboost'}"
    code = f"import sys, gpuhist_dist; print(sorted({heavy} & set(sys.modules)))"
    root = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"[]"


def test_every_public_name_resolves_and_others_are_refused():
    assert all(getattr(gh, name) is not None for name in dir(gh))
    with pytest.raises(AttributeError, match="RabitTracker is not supported"):
        gh.RabitTracker  # noqa: B018


def test_the_global_configuration_gives_defaults(capsys):
    rows = gh.DMatrix(*regression())
    with gh.config_context(verbosity=2, nthread=1, use_rmm=True):
        assert gh.get_config()["use_rmm"] is True
        assert gh.train({}, rows, 1)._params.nthread == 1
        assert "time in" in capsys.readouterr().out
        gh.train({"verbosity": 1}, rows, 1)
    gh.train({}, rows, 1)
    assert capsys.readouterr().out == ""
    for setting in ({"use_rmm": "yes"}, {"verbosity": 7}, {"verbose": 1}):
        with pytest.raises(gh.ParameterError, match=next(iter(setting))):
            gh.set_config(**setting)
