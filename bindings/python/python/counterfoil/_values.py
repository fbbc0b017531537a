"""The standard library's types in the forms that the store has for them. The native half calls most of this."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import islice
from typing import Union
from uuid import UUID

from ._errors import Invalid

Duration = Union[float, timedelta]
"""A length of time, as seconds or a `timedelta`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MILLISECOND = timedelta(milliseconds=1)


def payload_form(value: object) -> tuple[object, bool]:
    """Gives what stands for `value` in a payload, and whether that is JSON text.

    The forms are part of the stored format: a change here turns retries into mismatches. A `ValueError` has the rest of
    a sentence that starts with the value's place.
    """
    if isinstance(value, enum.Enum):
        return value.value, False
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # A field that is None is left out, so that a release can add an optional one and still match old receipts.
        fields = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {name: field for name, field in fields if field is not None}, False
    if isinstance(value, (int, Decimal)):
        number = Decimal(value)
        if not number.is_finite():
            raise ValueError("is not a finite number")
        return str(number).encode(), True
    if isinstance(value, UUID):
        return str(value), False
    if isinstance(value, datetime):
        return _rfc_3339(value), False
    if isinstance(value, date):
        return date.isoformat(value), False
    if isinstance(value, Mapping):
        return dict(value), False
    raise ValueError(f"has the type {type(value).__name__}, which cannot be compared with a retry's")


def _rfc_3339(time: datetime) -> str:
    """Spells an instant the same way in every zone. A time without a zone is spelled as it reads."""
    zone = "" if time.utcoffset() is None else "Z"
    if zone:
        time = time.astimezone(timezone.utc)
    return datetime.isoformat(time.replace(tzinfo=None), timespec="microseconds").rstrip("0").rstrip(".") + zone


def first_elements(of: tuple[Iterable[object], int]) -> list[object]:
    return list(islice(*of))


def first_entries(of: tuple[Mapping[object, object], int]) -> list[tuple[object, object]]:
    return list(islice(of[0].items(), of[1]))


def shown(value: object) -> str:
    return repr(value)


def key_form(part: object) -> bytes | int:
    """Gives the bytes of a UUID, or the milliseconds of a time, that is a part of a row's key."""
    if isinstance(part, UUID):
        return part.bytes
    if not isinstance(part, datetime):
        raise Invalid(f"invalid key: a part must be a str, bytes, int, UUID or datetime, not {type(part).__name__}")
    millis = unix_millis(part)
    # Rounding would let two different keys overwrite each other.
    if _EPOCH + millis * _MILLISECOND != part.astimezone(timezone.utc):
        raise Invalid("invalid key: a datetime in it must be a whole number of milliseconds")
    return millis


def uuid_as_text(key: object) -> object:
    return str(key) if isinstance(key, UUID) else key


def uuid_of(part: bytes) -> UUID:
    return UUID(bytes=part)


def unix_millis(time: datetime) -> int:
    if not isinstance(time, datetime):
        raise TypeError(f"a time must be a datetime, not {type(time).__name__}")
    if time.utcoffset() is None:
        raise Invalid("invalid time: the datetime has no time zone")
    return (time - _EPOCH) // _MILLISECOND


def time_key(millis: int) -> datetime | int:
    """Gives a time in a key. One that no datetime can hold stays a number, which finds the same row."""
    try:
        return _EPOCH + millis * _MILLISECOND
    except OverflowError:
        return millis


def time_of(millis: int) -> datetime:
    """Gives a clock's reading. A wrong clock can read past the ends of the calendar, which then stand for it."""
    time = time_key(millis)
    if isinstance(time, datetime):
        return time
    return (datetime.max if millis > 0 else datetime.min).replace(tzinfo=timezone.utc)


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
