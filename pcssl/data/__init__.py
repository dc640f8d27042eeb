"""Benchmark layouts and generated shapes, behind one data set type."""

from pcssl.data.dataset import Clouds, DataSet
from pcssl.data.sources import DEMO, open_data

__all__ = ["DEMO", "Clouds", "DataSet", "open_data"]
