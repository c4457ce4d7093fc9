"""Learns vocabularies from text."""

from fastbpe._training.trainer import Trainer, train

__all__ = ["Trainer", "train"]
