"""Benchmark layouts, users' files and generated shapes, behind one data set type."""

from pcssl.data.clouds import Clouds
from pcssl.data.dataset import DataSet
from pcssl.data.demo import DEMO
from pcssl.data.options import DataOptions
from pcssl.data.sources import open_data

__all__ = ["DEMO", "Clouds", "DataOptions", "DataSet", "open_data"]
