import logging

import cusvm_plates
import pytest
from cusvm_plates.patch import _delegation
from sklearn.svm import _base


@pytest.fixture(autouse=True)
def _unpatch_after_test():
    yield
    cusvm_plates.unpatch_sklearn()


@pytest.fixture
def without_delegation(monkeypatch):
    """Run even the smallest kernel fits and predictions of this process on the engine."""
    for method in _delegation.CHECKS.keys() - {"fit_linear"}:
        monkeypatch.setitem(_delegation.CHECKS, method, lambda *_, **__: None)


@pytest.fixture
def recorded_calls(caplog):
    """A function that returns and clears the logged calls, such as "SVC.fit ran on cpu"."""
    caplog.set_level(logging.DEBUG, "cusvm_plates.patch")

    def pop_calls():
        calls = [message.partition(": ")[0] for message in caplog.messages]
        caplog.clear()
        return calls

    return pop_calls


@pytest.fixture
def active_patch(without_delegation, monkeypatch):
    """Enable the patch, and make any call to LIBSVM fail."""
    cusvm_plates.patch_sklearn()
    monkeypatch.setattr(_base, "libsvm", None)
    monkeypatch.setattr(_base, "libsvm_sparse", None)
