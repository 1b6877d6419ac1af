"""Anything to row blocks, and the threads that work on them."""

from fastreg.data.block import Block
from fastreg.data.inputs.opening import as_source
from fastreg.data.inputs.streams import chunks
from fastreg.data.source import Source

__all__ = ["Block", "Source", "as_source", "chunks"]
