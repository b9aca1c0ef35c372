"""A few people with names, for tests that follow one of them through a folder."""

from .support import frame


def club(trio="trio", timed=False):
    """`trio` is ada, ben and cy, who go to x. ben and cy go to y, and dee alone to z."""
    tables = {
        "members": frame(
            "group user", *(f"{trio} {user}" for user in ("ada", "ben", "cy")), "duo ben", "duo cy"
        ),
        "group_items": frame("group item", *[f"{trio} x"] * 4, *["duo y"] * 4),
        "user_items": frame("user item", "ada w", "ben y", "dee z"),
    }
    if timed:
        tables["group_items"]["time"], tables["user_items"]["time"] = range(8), range(10, 13)
    return tables


def holds(path, text):
    """Whether any file in the folder has this text."""
    return any(text.encode() in file.read_bytes() for file in path.rglob("*") if file.is_file())
