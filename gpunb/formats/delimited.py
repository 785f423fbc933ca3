"""Splitting CSV lines, as a tool writes them and as a spreadsheet saves them again."""

import csv


def delimiter_of(line: str) -> str:
    return next((mark for mark in "\t;" if mark in line.strip()), ",")


def split(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(line) from error
    return [cell.strip() for cell in cells]


def trimmed(cells: list[str], count: int = 0) -> list[str]:
    """Drop the empty cells with which a spreadsheet pads a row beyond `count`."""
    while len(cells) > count and not cells[-1]:
        cells.pop()
    return cells
