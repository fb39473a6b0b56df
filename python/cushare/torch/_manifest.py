"""What a message says about its CUDA storages."""

import json
import re
from itertools import starmap
from typing import NamedTuple

MARK = b"cushare.torch:"
"""Starts an encoded manifest."""
ENCODED = re.compile(re.escape(MARK) + rb"\[.*\]\n")
# JSONEncoder makes one of these for each call, which costs as much as encoding a short manifest.
_to_json = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, False
)
_from_json = json.JSONDecoder().raw_decode


class Entry(NamedTuple):
    """One storage."""

    number: int
    """Its position among the message's storages."""
    nbytes: int
    key: int | None = None
    """Its block's key. None for a snapshot, or an empty storage."""
    offset: int = 0
    """Where it is in its span."""
    reusable_ticket: str | None = None
    """For later receivers of the same pickle."""
    spare_offset: int = 0
    is_saved_late: bool = False
    """Whether that offset is in the spare's second range."""


class Span(NamedTuple):
    """Storages in one allocation, which one ticket opens."""

    uuid: str
    entries: list[Entry]
    ticket: str | None = None
    segment: int = 0
    """Names the memory that was sent. New memory at an old address has a new name."""
    spare: str | None = None
    """The ticket of the spare that has these storages. A manager passes on other senders'."""
    is_mapped: bool = False
    """Whether it is host memory that its GPU reaches over the bus."""
    claim: str | None = None
    """A ticket that has ended if nobody but the receiver has these storages."""


class Manifest(NamedTuple):
    spans: list[Span]
    spare: str | None = None
    """The ticket of the sender's own spare, which the receiver revokes when it is done."""
    is_read_once: bool = True
    has_warned: bool = False
    spare_serial: int = 0
    """Not 0 if the sender reuses its spare, which the receiver then returns instead."""

    def encode(self) -> bytes:
        """Not a pickle, since some programs pass it on from a process that they do not trust."""
        return b"%b%b\n" % (MARK, "".join(_to_json(self, 0)).encode())

    @classmethod
    def decode(cls, encoded: bytes) -> "Manifest":
        (spans, *fields), _ = _from_json(encoded.decode(), len(MARK))
        return cls(
            [Span(uuid, list(starmap(Entry, some)), *rest) for uuid, some, *rest in spans], *fields
        )
