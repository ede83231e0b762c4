"""Every public name has an example in its docstring, and the example runs."""

import doctest
import inspect

import pytest
from matplotlib import pyplot

import demur.nn
import demur.plots

PUBLIC = {name: getattr(demur, name) for name in demur.__all__ if name not in ("nn", "plots")}
for module in (demur.nn, demur.plots):
    names = [name for name in vars(module) if not name.startswith("_")]
    PUBLIC |= {f"{module.__name__}.{name}": getattr(module, name) for name in names}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.cleandoc(PUBLIC[name].__doc__)
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    pyplot.close("all")
    assert result.attempted
    assert not result.failed
