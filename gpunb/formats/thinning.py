"""Reduces a log to one row a GPU and period while it is read."""

import numpy as np

from gpunb.formats.blocks import Block, Floats, Integers, join_blocks

# A mean would hide the peak that ran out of memory, and make no sense of a counter.
_BY_MAXIMUM = {"fb", "fb_pct", "bar1", "alloc", "reserved", "ram", "energy", "sbecc", "dbecc", "pci"}
_COUNT = "\0count"


def summed(block: Block, seconds: float) -> Block:
    """Reduce one block to sums and counts, which `finished` can combine with those of other blocks."""
    columns = dict(block.columns)
    for name, values in block.columns.items():
        if name not in _BY_MAXIMUM and name != "throttle":
            columns[name + _COUNT] = ~np.isnan(values) * 1.0
    start = np.floor(block.elapsed / seconds + 1e-9) * seconds
    return _combined(Block(np.round(block.time - 1000 * (block.elapsed - start)), start, block.gpu, columns))


def finished(blocks: list[Block]) -> Block:
    block = _combined(join_blocks(blocks))
    columns = {}
    for name, values in block.columns.items():
        if (count := block.columns.get(name + _COUNT)) is not None:
            columns[name] = values / np.where(count > 0, count, np.nan)
        elif not name.endswith(_COUNT):
            columns[name] = values
    return block._replace(columns=columns)


def _combined(block: Block) -> Block:
    block = block.rows(np.lexsort((block.gpu, block.elapsed)))
    starts = np.flatnonzero(
        (np.diff(block.elapsed, prepend=np.nan) != 0) | (np.diff(block.gpu, prepend=-1) != 0)
    )
    columns = {name: _reduce(name, values, starts) for name, values in block.columns.items()}
    return Block(np.fmin.reduceat(block.time, starts), block.elapsed[starts], block.gpu[starts], columns)


def _reduce(name: str, values: Floats, starts: Integers) -> Floats:
    if name in _BY_MAXIMUM:
        return np.fmax.reduceat(values, starts)
    if name == "throttle":
        bits = np.bitwise_or.reduceat(np.nan_to_num(values).astype(np.int64), starts)
        return np.where(np.isnan(np.fmax.reduceat(values, starts)), np.nan, bits)
    return np.add.reduceat(np.nan_to_num(values), starts)
