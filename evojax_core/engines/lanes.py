"""How the runs of a tile are laid out on an accelerator, as more and more of them stop.

A *chunk* is the lanes that one call advances, and each shape of chunk is a program to compile. It
is a table of runs. Those in a row have the same random numbers, as a grid's cells do, so that these
are drawn once for the row.
"""

import dataclasses

import numpy as np

_NARROWING, _SLACK = 4, 1.15  # the ratio between widths, and the most lanes for each living run


@dataclasses.dataclass(frozen=True)
class Layout:
    capacity: int  # runs in a tile
    streams: int  # of random numbers, among which those runs are divided evenly
    narrowest: float  # fewer lanes would leave the device partly idle

    def shape(self, width: int) -> tuple[int, int]:
        """Of a chunk with room for `width` runs."""
        if width < 2 * self.streams:
            return width, 1
        return self.streams, -(-width // self.streams)

    def chunks(self, lanes: np.ndarray, streams: np.ndarray) -> np.ndarray:
        """These lanes, as wide as they can go with few to spare. `streams` has a label for each."""
        width, plain = self.capacity, dataclasses.replace(self, streams=self.capacity)
        chunks = arranged(lanes, streams, self.shape(width))
        if len(chunks) > 1:  # the streams are not even, as in a process's share of a sweep
            return plain.chunks(lanes, streams)
        while chunks.size > _SLACK * len(lanes) and width > 1:
            if (width := -(-width // _NARROWING)) < self.narrowest:
                break
            chunks = arranged(lanes, streams, self.shape(width))
        return chunks


def arranged(lanes: np.ndarray, streams: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Chunks of `shape`. Spare places repeat the last lane of a stream, or the last row."""
    height, length = shape
    table = lanes[:, None]
    if length > 1:
        ordered = lanes[np.argsort(streams, kind="stable")]
        counts = np.unique(streams, return_counts=True)[1]
        rows, ends = -(-counts // length), np.cumsum(counts)
        # Each row is shifted back by the spare places of all the streams before its own.
        spare = rows * length - counts
        shift, last = (np.repeat(a, rows)[:, None] for a in (np.cumsum(spare) - spare, ends - 1))
        places = np.arange(rows.sum() * length).reshape(-1, length) - shift
        table = ordered[np.minimum(places, last)]
    return np.pad(table, ((0, -len(table) % height), (0, 0)), mode="edge").reshape(-1, *shape)


def milestones(generation: int, block: int) -> tuple[int, int]:
    """The last generation at which lanes were dealt anew, and the next.

    There are 8 to 16 in each doubling of a run, or one in a block.
    """
    spacing = max(2 ** (generation.bit_length() - 4), block)
    passed = int(generation // spacing * spacing)
    return passed, passed + int(spacing)
