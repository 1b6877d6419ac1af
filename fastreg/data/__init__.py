"""Anything to row blocks, and the threads that work on them."""

from fastreg.data.arrays import as_source
from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.streams import chunks

__all__ = ["Block", "Source", "as_source", "chunks"]
