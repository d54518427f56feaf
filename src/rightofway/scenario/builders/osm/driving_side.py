"""Determines the side of the road that traffic keeps to, from a map's position."""

from importlib.resources import files
from typing import NamedTuple

from rightofway.scenario.builders.options import Osm

# ISO 3166-1 codes of the countries and territories with left-hand traffic.
_LEFT_HAND_CODES = """
    AG AI AU BB BD BM BN BS BT BW CC CK CX CY DM FJ FK GB GD GG GS GY HK ID IE IM IN JE JM JP KE KI
    KN KY LC LK LS MO MS MT MU MV MW MY MZ NA NF NP NR NU NZ PG PK PN SB SC SG SH SR SZ TC TH TK TL
    TO TT TV TZ UG VC VG VI WS ZA ZM ZW
"""
LEFT_HAND_COUNTRIES = frozenset(_LEFT_HAND_CODES.split())


class Position(NamedTuple):
    latitude_deg: float
    longitude_deg: float


def choose_left_hand(options: Osm, position: Position | None, report: list[str]) -> bool:
    """Return whether traffic keeps left, by `options` or else by the country at `position`."""
    if options.left_hand or options.right_hand:
        report.append(f"Traffic keeps {'left' if options.left_hand else 'right'}, as requested.")
        return options.left_hand
    country = find_country_code(position) if position else None
    is_left_hand = country in LEFT_HAND_COUNTRIES
    side, other_side = ("left", "right") if is_left_hand else ("right", "left")
    reason = (
        f"since the map is in {_read_table('iso3166.tab', 0, 1)[country]}"
        if country
        else "since the map's country is unknown"
    )
    report.append(f"Traffic keeps {side}, {reason}; --{other_side}-hand changes that.")
    return is_left_hand


def find_country_code(position: Position) -> str | None:
    """Return the ISO 3166-1 code of the country whose time zone contains `position`."""
    import tzfpy

    latitude_deg, longitude_deg = position
    zone = tzfpy.get_tz(longitude_deg, latitude_deg)
    # Thailand's zone also covers northern Vietnam, which has right-hand traffic.
    if zone == "Asia/Bangkok" and (
        (latitude_deg > 16.5 and longitude_deg > 105)
        or (latitude_deg > 18.6 and longitude_deg > 102)
    ):
        return "VN"
    return _read_table("zone.tab", 2, 0).get(zone)


def _read_table(name: str, key_column: int, value_column: int) -> dict[str, str]:
    """Read two columns of the time zone database's table `name`."""
    lines = (files("tzdata") / "zoneinfo" / name).read_text(encoding="utf-8").splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return {row[key_column]: row[value_column] for row in rows}
