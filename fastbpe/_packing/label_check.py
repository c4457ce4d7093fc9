"""Notices shifted labels on their way to a model that would shift them again."""

import sys
import traceback
import warnings

_TRAINER = "transformers.trainer"


def warn_if_trainer_shifts(dataset: str) -> None:
    """Warns if transformers' Trainer is reading this dataset of shifted labels.

    Nothing would fail: the model would learn to predict the token after next. Trainer drops any extra key
    that could tell the model, and gives a dataset no sign of itself but its place on the call stack.
    """
    if _TRAINER not in sys.modules:
        return
    if any(frame.f_globals.get("__name__") == _TRAINER for frame, _ in traceback.walk_stack(sys._getframe())):
        warnings.warn(
            f"Trainer is reading a {dataset} with labels='shifted'. A transformers model shifts its labels "
            "itself, so it would learn to predict the token after next: pass labels='unshifted'",
            stacklevel=2,
        )
